"""Reads and writes Minari datasets, through the minari library."""

import contextlib
import dataclasses
import json
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.datasets.dataset import StoredEnv
from jaxrl.datasets.table import OwnNames, Table, left_out_note, refusal, require_room
from jaxrl.errors import UserError, describe, unknown_name
from jaxrl.system.files import new_folder, user_path
from jaxrl.types import Batch

ID = re.compile(r"(?:\w[\w-]*/)*\w[\w-]*-v\d+")
_ENV_NAME = "jaxrl_env_name"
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


def read_minari(name: str, folder: Path, named: OwnNames) -> Table:
    """Reads the Minari dataset whose `data` folder is `folder`."""
    import minari
    from gymnasium import spaces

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
    _require_room_for_episodes(name, folder / "main_data.hdf5")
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

    observation_shape = (rows, sum(part.size for part in parts))
    shapes: dict[str, tuple[int, ...]] = {
        **dict.fromkeys(("observations", "next_observations"), observation_shape),
        "actions": (rows, *(spec.action_shape if spec else actions.shape or ())),
        **dict.fromkeys(("rewards", "terminals", "timeouts", "episode_starts"), (rows,)),
    }
    require_room(name, shapes)
    columns = {k: np.zeros(x, float if k == "rewards" else np.float32) for k, x in shapes.items()}
    stop = 0
    for episode in dataset.iterate_episodes():
        start, stop = stop, stop + len(episode.rewards)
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
    return Table(
        name,
        "Minari",
        {column: values[:stop] for column, values in columns.items()},
        keys={"terminals": "terminations", "timeouts": "truncations"},
        observation_parts=parts,
        spec=spec,
        env_name=str(metadata.get(_ENV_NAME) or getattr(dataset.env_spec, "id", "")) or None,
        reference_scores=_reference_scores(metadata),
        notes=left_out_note("/".join(map(str, path)) for path in texts),
        evaluation_env=evaluation_env(metadata),
        has_plain_rows=True,
    )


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


def _require_room_for_episodes(name: str, path: Path) -> None:
    """Checks the real size of large arrays. Minari reads each whole, whatever the metadata says."""
    import h5py

    def check(_: str, member: Any) -> None:
        if isinstance(member, h5py.Dataset) and member.nbytes > 2**28:
            require_room(name, {"observations": member.shape})

    if path.exists():
        with h5py.File(path, "r") as file:
            file.visititems(check)


def write_minari(
    path: str | os.PathLike[str],
    episodes: Iterable[Batch],
    observation_space: Any,
    action_space: Any,
    env_name: str | None = None,
    env_spec: Any = None,
    description: str = "",
) -> Path:
    """Writes episodes as a new Minari dataset.

    Args:
        path: The new folder, which appears only once it is complete.
        episodes: A `Batch` of `(steps, ...)` arrays for each episode, with actions in the
            environment's units. Only the last next observation is stored. An episode whose last
            mask is not 0 is marked as truncated.
        observation_space: The Gymnasium space of the observations, a Box or a Discrete.
        action_space: The Gymnasium space of the actions. For a Dict or a Tuple, an episode's
            actions are a dict or a tuple of arrays `(steps, ...)`.
        env_name: The environment's name, which `read_dataset` gives back.
        env_spec: A Gymnasium `EnvSpec`, with which Minari can make the environment again.
        description: Text for the dataset's metadata.

    Returns:
        The absolute path of the new folder.

    Raises:
        UserError: If `path` exists or cannot be written, or there is no episode.
    """
    import minari
    from minari.dataset.minari_storage import MinariStorage

    path = user_path(path)
    with new_folder(path) as folder:
        storage = MinariStorage.new(
            folder / "data", observation_space, action_space, env_spec, jpeg_encoding=False
        )
        labels = {_ENV_NAME: env_name, "description": description}
        storage.update_metadata(
            {"dataset_id": _id_for(path), "minari_version": minari.__version__, **labels}
        )
        storage.update_episodes(
            _episode_buffer(number, episode, observation_space, action_space)
            for number, episode in enumerate(episodes)
        )
        if not storage.total_episodes:
            raise UserError("There is no episode to write.")
    return path


def _episode_buffer(number: int, episode: Batch, observation_space: Any, action_space: Any) -> Any:
    from minari.data_collector import EpisodeBuffer

    def within(space: Any, values: Any) -> Any:
        if space.shape is None:  # a Dict or a Tuple, whose values have their dtypes already
            return values
        return np.asarray(values, space.dtype).reshape(len(values), *space.shape)

    observations = np.concatenate([episode.observations, episode.next_observations[-1:]])
    terminations: Any = np.asarray(episode.masks) == 0
    truncations = ~terminations & (np.arange(len(terminations)) == len(terminations) - 1)
    return EpisodeBuffer(
        id=number,
        observations=within(observation_space, observations),
        actions=within(action_space, episode.actions),
        rewards=np.asarray(episode.rewards, float),
        terminations=terminations,
        truncations=truncations,
        infos={},
    )


def _id_for(path: Path) -> str:
    """Returns a valid Minari id: for a folder in Minari's local store, the one that finds it."""
    store = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    inside = path.relative_to(store.absolute()) if path.is_relative_to(store.absolute()) else None
    candidates = (str(inside), path.name, re.sub(r"\W+", "_", path.name) + "-v0")
    return next(x for x in candidates if ID.fullmatch(x))
