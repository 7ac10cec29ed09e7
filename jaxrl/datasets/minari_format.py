"""Reads Minari datasets, through the minari library."""

import contextlib
import dataclasses
import itertools
import json
import math
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.datasets import minari_frames
from jaxrl.datasets.dataset import StoredEnv
from jaxrl.datasets.framing import Framer, Framing, Pairs
from jaxrl.datasets.table import (
    OwnNames,
    Table,
    float_images_note,
    left_out_note,
    refusal,
    require_room,
)
from jaxrl.errors import UserError, describe, unknown_name
from jaxrl.types import ObservationPart

ID = re.compile(r"(?:\w[\w-]*/)*\w[\w-]*-v\d+")
MAIN_FILE = "main_data.hdf5"
ENV_NAME, ENV_FLAGS = "jaxrl_env_name", "jaxrl_env_flags"
_TRUSTED_PACKAGES = ("gymnasium", "gymnasium_robotics", "minigrid")


def data_folder(path: Path) -> Path | None:
    """Returns the `data` folder if `path` is that or a Minari dataset's folder, and else None."""
    return next((x for x in (path / "data", path) if (x / "metadata.json").is_file()), None)


def folder_of_id(dataset_id: str) -> Path:
    """Returns the dataset's folder in Minari's local store, and downloads it if it is missing."""
    import minari
    from minari.storage.datasets_root_dir import get_dataset_path

    path = Path(get_dataset_path(dataset_id))
    if data_folder(path) is None:
        try:
            with contextlib.redirect_stdout(sys.stderr):  # standard output may be JSON
                # Unless forced, Minari would keep what an interrupted download has left.
                minari.download_dataset(dataset_id, force_download=path.exists())
        except Exception as error:
            hint = (
                f"It is not a file, it is not in {get_dataset_path()}, and Minari could not "
                f"download it ({describe(error).splitlines()[0]})."
            )
            raise unknown_name("dataset", dataset_id, minari.list_local_datasets(), hint) from error
    return path


def read_minari(name: str, folder: Path, named: OwnNames, framing: Framing | None = None) -> Table:
    """Reads the Minari dataset whose `data` folder is `folder`."""
    import minari
    from gymnasium import spaces
    from minari.dataset.minari_storage import is_image_space

    from jaxrl.spaces import observation_parts, spec_of

    if named:
        raise refusal(name, "Minari names its columns itself. Leave out --columns")
    metadata = metadata_in(folder)
    if (version := metadata["minari_version"]) not in minari.supported_dataset_versions:
        problem = f"Minari {minari.__version__} does not support datasets of version {version}"
        raise refusal(name, f"{problem}. Upgrade Minari, or get a newer version of the dataset")
    rows = max(metadata["total_steps"], metadata["total_episodes"])
    require_room(name, {"observations": (rows,)})
    _refuse_foreign_code(name, metadata)
    _require_room_for_episodes(name, folder / MAIN_FILE, framing)
    dataset = minari.MinariDataset(folder)
    members, actions = dict(_members(dataset.observation_space)), dataset.action_space
    texts = [path for path, space in members.items() if isinstance(space, spaces.Text)]
    if len(texts) == len(members):
        raise refusal(name, "its observations are only text, and agents need numbers")
    numeric = {path: space for path, space in members.items() if path not in texts}
    try:
        parts = tuple(x for path, space in numeric.items() for x in observation_parts(space, path))
        spec = None
        if not isinstance(actions, spaces.Box) or actions.is_bounded():
            spec = spec_of(spaces.Tuple(numeric.values()), actions)
            spec = dataclasses.replace(spec, observation_parts=parts)
    except UserError as error:
        raise refusal(name, str(error).rstrip(".")) from error

    notes = left_out_note("/".join(map(str, path)) for path in texts)
    dtypes = [space.dtype for space in numeric.values()]
    framer = framing and _framer(name, dataset, framing, parts, dtypes)
    recorded_stack = int(metadata.get(minari_frames.STACK, 1))
    width = framer.stack * recorded_stack if framer else sum(part.size for part in parts)
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("observations", "next_observations"), (rows, width)),
        "actions": (rows, *(spec.action_shape if spec else actions.shape or ())),
        **dict.fromkeys(("rewards", "terminals", "timeouts", "episode_starts"), (rows,)),
    }
    types: dict[str, Any] = {"rewards": float}
    if framer:
        framer.require_room(rows + metadata["total_episodes"], shapes)
        types |= dict.fromkeys(("observations", "next_observations"), np.int32)
    else:
        hint = float_images_note(x.shape for x in numeric.values() if x.dtype == np.uint8)
        require_room(name, shapes, has_float_images=bool(hint))
        notes += hint
    if dataset.storage.jpeg_encoding and any(map(is_image_space, numeric.values())):
        notes.append("Minari stored its images as JPEG, so they differ from the environment's.")
    columns = {k: np.zeros(x, types.get(k, np.float32)) for k, x in shapes.items()}
    stop = 0
    for episode in dataset.iterate_episodes():
        start, stop = stop, stop + len(episode.rewards)
        if framer:
            flat = framer.number([_raw(part, episode) for part in parts], f"episode {episode.id}")
            if recorded_stack > 1:
                source = folder / MAIN_FILE, episode.id
                flat = minari_frames.recorded_stacks(*source, flat[:, 0], framer.bank)
        else:
            flat = np.concatenate([part.features(episode.observations) for part in parts], axis=-1)
        fields = {
            "observations": flat[:-1],
            "next_observations": flat[1:],
            "actions": spec.from_action_space(episode.actions) if spec else episode.actions,
            "rewards": episode.rewards,
            "terminals": episode.terminations,
            "timeouts": episode.truncations,
            "episode_starts": np.arange(stop - start) == 0,
        }
        if stop > rows:
            raise refusal(name, f"it holds more than the {rows:,} steps that it declares")
        for column, values in fields.items():
            if len(values) != stop - start:
                problem = f"episode {episode.id} has {stop - start} rewards, but {column} for"
                raise refusal(name, f"{problem} {len(values)} steps")
            with np.errstate(over="ignore"):  # validation reports the overflow, with its row
                columns[column][start:stop] = np.reshape(values, (len(values), *shapes[column][1:]))

    if stop < metadata["total_steps"]:
        raise refusal(
            name, f"its episodes hold only {stop:,} of the {rows:,} steps that it declares"
        )
    table = Table(
        name,
        "Minari",
        {column: values[:stop] for column, values in columns.items()},
        keys={"terminals": "terminations", "timeouts": "truncations"},
        observation_parts=parts,
        spec=spec,
        env_name=str(metadata.get(ENV_NAME) or getattr(dataset.env_spec, "id", "")) or None,
        reference_scores=_reference_scores(metadata),
        notes=notes,
        evaluation_env=evaluation_env(metadata),
        has_plain_rows=True,
        env_flags=dict(metadata.get(ENV_FLAGS, {})),
    )
    return framer.finished(table) if framer else table


def _framer(
    name: str, dataset: Any, framing: Framing, parts: tuple[ObservationPart, ...], dtypes: list[Any]
) -> Framer | None:
    def pairs_of(place: int) -> Pairs:
        for episode in dataset.iterate_episodes():
            yield from itertools.pairwise(_raw(parts[place], episode))

    if not (images := framing.images_among(name, parts, dtypes)):
        return None
    are_single = minari_frames.STACK in dataset.storage.metadata
    return Framer(name, framing, parts, images, None if are_single else pairs_of)


def _raw(part: ObservationPart, episode: Any) -> np.ndarray:
    return np.asarray(part._replace(categories=None).pick(episode.observations))


def metadata_in(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / "metadata.json").read_bytes()))


def evaluation_env(metadata: Mapping[str, Any]) -> StoredEnv | None:
    """Returns the environment that a dataset is to be scored in, if it names one.

    Without an `eval_env_spec`, Minari takes the reference scores in the recording environment.
    """
    recorded, scored = (_stored_env(metadata.get(x)) for x in ("env_spec", "eval_env_spec"))
    if scored and scored != recorded:
        return scored._replace(is_for_evaluation=True)
    return recorded if scored or _reference_scores(metadata) else None


def _stored_env(text: str | None) -> StoredEnv | None:
    if text is None:
        return None
    spec = json.loads(text)
    # How the recording was shown changes no return, and "human" would open a window.
    kwargs = {key: x for key, x in (spec.get("kwargs") or {}).items() if key != "render_mode"}
    wrappers = tuple(wrapper["name"] for wrapper in spec.get("additional_wrappers") or ())
    return StoredEnv(spec["id"], kwargs, spec.get("max_episode_steps"), wrappers, False)


def _reference_scores(metadata: Mapping[str, Any]) -> tuple[float, float] | None:
    low, high = (metadata.get(f"ref_{end}_score") for end in ("min", "max"))
    if low is None or high is None or not -math.inf < low < high < math.inf:
        return None
    return float(low), float(high)


def _members(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yields the path and the space of each array or text, in the order of `observation_parts`."""
    from gymnasium import spaces

    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _members(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, member in enumerate(space.spaces):
            yield from _members(member, (*path, index))
    else:
        yield path, space


def _refuse_foreign_code(name: str, metadata: Mapping[str, Any]) -> None:
    """Refuses a dataset that would make Minari run code from a package that is not trusted.

    If the spaces are not stored, Minari finds them by calling the entry points in the metadata.
    """
    if "observation_space" in metadata and "action_space" in metadata:
        return
    env_spec = json.loads(metadata["env_spec"])
    for maker in (env_spec, *env_spec.get("additional_wrappers", ())):
        if re.split(r"[.:]", maker["entry_point"])[0] not in _TRUSTED_PACKAGES:
            raise refusal(
                name,
                f"it stores no spaces, and finding them would run {maker['entry_point']!r}. Add "
                "observation_space and action_space to its metadata.json",
            )


def _require_room_for_episodes(name: str, path: Path, framing: Framing | None) -> None:
    """Checks the real size of large arrays. Minari reads each whole, whatever the metadata says."""
    import h5py

    def check(_: str, member: Any) -> None:
        if isinstance(member, h5py.Dataset) and member.nbytes > 2**28:
            is_bytes = member.dtype == np.uint8 and member.ndim > 2
            if framing and is_bytes:
                require_room(name, {"observations": (len(member),)}, (1, member.nbytes))
            else:
                require_room(name, {"observations": member.shape}, has_float_images=is_bytes)

    if path.exists():
        with h5py.File(path, "r") as file:
            file.visititems(check)
