"""Reads robomimic's HDF5 files, which have a group `data/demo_<n>` for each demonstration."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrl.datasets.framing import Framer, Framing, Pairs
from jaxrl.datasets.image_forms import holds_images
from jaxrl.datasets.table import (
    OwnNames,
    Table,
    find_keys,
    float_images_note,
    left_out_note,
    refusal,
    require_room,
)
from jaxrl.errors import unknown_name
from jaxrl.types import ObservationPart, Spec

_DEMO = re.compile(r"demo_\d+")


def demos_in(file: Any) -> list[str]:
    """Returns the names of an open HDF5 file's demonstrations, in the order of their numbers."""
    import h5py

    group = file.get("data")
    names = filter(_DEMO.fullmatch, group) if isinstance(group, h5py.Group) else ()
    return sorted(names, key=lambda name: int(name.removeprefix("demo_")))


def read_robomimic(name: str, file: Any, named: OwnNames, framing: Framing | None = None) -> Table:
    """Reads an open robomimic file. `named` may list the arrays in `obs` to observe."""
    data, demos = file["data"], demos_in(file)
    first = data[demos[0]]
    if not hasattr(first.get("obs"), "keys"):
        raise refusal(
            name,
            f"{demos[0]} has no group 'obs'. robomimic's dataset_states_to_obs.py makes "
            "observations from the simulator's states",
        )
    parts, notes = _observed_parts(name, first["obs"], named.get("observations"), framing)
    dtypes = [first["obs"][part.path[0]].dtype for part in parts]
    framer = None
    if framing and (images := framing.images_among(name, parts, dtypes)):

        def pairs_of(place: int) -> Pairs:
            for demo in demos:
                yield from itertools.pairwise(data[demo].get(f"obs/{parts[place].path[0]}", ()))

        framer = Framer(name, framing, parts, images, pairs_of)
        framer.require_single_beside_others()
    others = {column: x for column, x in named.items() if "observations" not in column}
    found = find_keys(name, first, others | {"observations": ["obs"]})
    keys: dict[str, str] = {x: found[x] for x in ("actions", "rewards") if x in found}
    if ended := found.get("terminals", found.get("dones")):
        keys["terminals"] = ended
    # The arrays of a demonstration that make up each column, side by side.
    sources = {column: [key] for column, key in keys.items()}
    for column, group in {"observations": "obs", "next_observations": "next_obs"}.items():
        if group in first:
            sources[column] = [f"{group}/{part.path[0]}" for part in parts]

    stops = np.cumsum([len(data[demo][keys["actions"]]) for demo in demos])
    rows = int(stops[-1])
    shapes = {column: (rows, *first[key].shape[1:]) for column, key in keys.items()}
    types: dict[str, Any] = {"rewards": float}
    if framer:
        framer.require_room(rows + len(demos), shapes)
        shapes |= dict.fromkeys(sources.keys() - keys, (rows, framer.stack))
        types |= dict.fromkeys(sources.keys() - keys, np.int32)
    else:
        shapes |= dict.fromkeys(sources.keys() - keys, (rows, sum(part.size for part in parts)))
        pairs = zip(parts, dtypes, strict=True)
        hint = float_images_note(part.shape for part, dtype in pairs if dtype == np.uint8)
        require_room(name, shapes, has_float_images=bool(hint))
        notes += hint
    columns = {k: np.zeros(x, types.get(k, np.float32)) for k, x in shapes.items()}
    for demo, start, stop in zip(demos, np.r_[0, stops[:-1]], stops, strict=True):
        for column, paths in sources.items():
            arrays = [_array(name, data[demo], x, stop - start, first[x].shape[1:]) for x in paths]
            if framer and column not in keys:
                columns[column][start:stop] = framer.number(arrays, f"the {column} of {demo}")
                continue
            flat = np.hstack([x.reshape(len(x), math.prod(x.shape[1:])) for x in arrays])
            with np.errstate(over="ignore"):  # validation reports the overflow, with its row
                columns[column][start:stop] = flat.reshape(-1, *shapes[column][1:])
    columns["episode_ids"] = np.repeat(np.arange(len(demos)), np.diff(stops, prepend=0))
    columns["timeouts"] = np.zeros(rows, bool)  # robomimic takes every `dones` as a termination
    if (total := data.attrs.get("total", rows)) != rows:
        notes.append(f"It declares {total} steps, but holds {rows:,}. Are demonstrations missing?")
    env_name = json.loads(data.attrs.get("env_args", "{}")).get("env_name")
    table = Table(
        name,
        "robomimic HDF5",
        columns,
        keys | {"observations": "obs", "next_observations": "next_obs"},
        observation_parts=parts,
        env_name=str(env_name) if env_name else None,
        notes=notes,
        has_plain_rows=True,
    )
    return framer.finished(table) if framer else table


def _observed_parts(
    name: str, group: Any, listed: Sequence[str] | None, framing: Framing | None
) -> tuple[tuple[ObservationPart, ...], list[str]]:
    """Returns the parts of an observation, and notes on which they are."""
    numeric = [x for x in sorted(group) if getattr(group[x], "dtype", np.dtype(str)).kind in "biuf"]
    if unknown := set(listed or ()) - set(numeric):
        raise unknown_name(f"observation of {name}", min(unknown), numeric)
    vectors = [key for key in numeric if group[key].ndim < 3]
    wanted = (
        _with_pixels(group, numeric, framing.env_spec) if framing and framing.is_required else []
    )
    chosen = listed or wanted or vectors or numeric
    if not chosen:
        raise refusal(name, "its group 'obs' holds no numbers")
    notes = []
    if not listed:
        notes += left_out_note(key for key in sorted(group) if key not in numeric)
        if others := ", ".join(repr(key) for key in numeric if key not in chosen):
            kind, pixels = ("", "") if wanted else (" images", ", and --pixels takes the images")
            notes.append(
                f"These{kind} are left out of the observations: {others}. --columns can list what "
                f"is observed{pixels}."
            )
        if len(chosen) > 1:
            notes.append(f"The observations are {', '.join(map(repr, chosen))}.")
    return tuple(ObservationPart((key,), group[key].shape[1:]) for key in chosen), notes


def _with_pixels(group: Any, keys: Sequence[str], spec: Spec | None) -> list[str]:
    """Returns the environment's keys if the file has them all, and else those of the images."""
    paths = [part.path for part in spec.observation_parts] if spec else []
    own = [key for key in keys if (key,) in paths]
    if own and len(own) == len(paths):
        return own
    return [key for key in keys if holds_images(group[key].shape[1:], group[key].dtype)]


def _array(name: str, demo: Any, path: str, steps: int, shape: tuple[int, ...]) -> np.ndarray:
    """Returns one of a demonstration's arrays, which must be `(steps, *shape)`."""
    array, needed = demo.get(path), (int(steps), *shape)
    if getattr(array, "shape", None) != needed:
        found = f"has shape {array.shape}" if hasattr(array, "shape") else "is missing"
        raise refusal(name, f"{demo.name}/{path} {found}, where {needed} is needed")
    if array.dtype.kind not in "biuf":
        raise refusal(
            name, f"{demo.name}/{path} holds values of type {array.dtype}, and not numbers"
        )
    return array[()]
