"""Writes and reads Minari episodes whose observations are frames.

Minari's observations are single frames, compressed without loss. Beside them, a group that Minari
ignores holds the older frames of each stack that does not go on from the one before: at an
episode's start, and wherever the environment cleared its stack. So the stacks that the policy saw
can be rebuilt exactly, however they were padded.
"""

from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.datasets.frame_bank import FrameBank
from jaxrl.datasets.framing import BYTES_AT_ONCE
from jaxrl.types import Batch, ObservationPart, Spec
from jaxrl.types.actions import nested

STACK = "jaxrl_frame_stack"  # in the metadata
_RESTARTS = "jaxrl_stack_restarts"


def observation_space_of(spec: Spec) -> Any:
    """Returns the Gymnasium space of one frame."""
    from gymnasium import spaces

    def space_of(place: int, part: ObservationPart) -> Any:
        if part.categories:
            return spaces.Discrete(part.categories[1], start=part.categories[0])
        if spec.frames and place in spec.frames.images:
            return spaces.Box(0, 255, part.shape, np.uint8)
        return spaces.Box(-np.inf, np.inf, part.shape)

    leaves = [(part.path, space_of(n, part)) for n, part in enumerate(spec.observation_parts)]
    return nested(leaves, spaces.Dict, spaces.Tuple)


def write_frames(group: Any, episode: Batch, spec: Spec) -> None:
    """Writes an episode's observations, `(steps, stack, frame_bytes)`, into its HDF5 group."""
    before, after = episode.observations, episode.next_observations
    newest = spec.frame_tree.decode_frames(np.concatenate([before[:1, -1], after[:, -1]]))
    for part in spec.observation_parts:
        values = part._replace(categories=None).pick(newest)
        if part.categories:
            values = values.argmax(-1) + part.categories[0]
        keys = (f"_index_{x}" if isinstance(x, int) else x for x in part.path)
        _write(group, "/".join(["observations", *keys]), values)
    if before.shape[1] > 1:
        cleared = [n for n in range(len(after)) if not np.array_equal(before[n, 1:], after[n, :-1])]
        group[f"{_RESTARTS}/steps"] = [0, *(n + 1 for n in cleared)]
        _write(group, f"{_RESTARTS}/frames", np.concatenate([before[:1, :-1], after[cleared, :-1]]))


def _write(group: Any, key: str, values: np.ndarray) -> None:
    if values.size:
        rows = min(max(BYTES_AT_ONCE // values[0].nbytes, 1), len(values))
        group.create_dataset(key, data=values, chunks=(rows, *values.shape[1:]), compression="gzip")
    else:
        group[key] = values


def recorded_stacks(path: Path, episode: int, newest: np.ndarray, bank: FrameBank) -> np.ndarray:
    """Returns the frame numbers of the stacks that the policy saw, `(steps + 1, stack)`.

    Args:
        path: The dataset's HDF5 file.
        episode: The episode's number.
        newest: The numbers of its single frames, `(steps + 1,)`.
        bank: Takes in the older frames.
    """
    import h5py

    with h5py.File(path, "r") as file:
        group = file[f"episode_{episode}/{_RESTARTS}"]
        steps, older = group["steps"][()], bank.add(group["frames"][()])
    stack = older.shape[1] + 1
    runs = map(np.concatenate, zip(older, np.split(newest, steps[1:]), strict=True))
    return np.concatenate([np.lib.stride_tricks.sliding_window_view(x, stack) for x in runs])
