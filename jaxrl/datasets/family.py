"""Reads a family: one expert's rollouts for each of many tasks that differ in a few numbers.

A family's folder holds these files:

family.json                the environment, and each task's parameters
task_<n>.npz               task n's rollouts, as an ordinary dataset with a column `values`
task_<n>.safetensors       task n's expert, as an exported policy; this file is optional

If the experts saw stacks of frames, the npz file has `frames`, with each frame once. The columns
`frame_numbers` and `next_frame_numbers` then take the place of the observations.
"""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pydantic

from jaxrl.datasets.dataset import Dataset
from jaxrl.datasets.reading import read_dataset
from jaxrl.datasets.table import naming_damage
from jaxrl.errors import UserError
from jaxrl.fields import Count, Finite, Fraction, problem_in
from jaxrl.system.files import FORMAT_VERSION, require_known_format
from jaxrl.types import Spec, TaskBatch

NAME = "family.json"
_ON_FRAMES = ("pixels", "keep_structure")


class Task(pydantic.BaseModel):
    """One task's entry in family.json."""

    parameters: dict[str, Finite]  # the env_kwargs that are numbers
    env_kwargs: dict[str, Any]
    discount: Fraction  # the discount with which the expert's critic was trained
    sha256: str | None = None  # the checksum of task_<n>.npz, so that tasks cannot be mixed up

    @property
    def name(self) -> str:
        return ", ".join(f"{name}={value:g}" for name, value in self.parameters.items())


class Family(pydantic.BaseModel):
    """The content of family.json."""

    format_version: int = FORMAT_VERSION
    env_name: str
    action_repeat: Count = 1
    max_episode_steps: Count | None = None
    tasks: list[Task] = pydantic.Field(min_length=1)
    pixels: dict[str, Any] | None = None  # the fields of the `Pixels` that the experts saw through
    keep_structure: bool = False

    def content(self) -> dict[str, Any]:
        """Returns what family.json holds. Unset image keys are left out, to keep old digests."""
        return self.model_dump(exclude={x for x in _ON_FRAMES if not getattr(self, x)})

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Reads and checks the family.json in `folder`, or raises a `UserError`."""
        path = folder / NAME
        if not path.is_file():
            raise UserError(f"{folder} has no {NAME}. `jaxrl record` makes one from a study.")
        try:
            # The version is part of the digest, so a file without one must always get the same.
            content = {"format_version": 1, **json.loads(path.read_bytes())}
            require_known_format(path, int(content["format_version"]))
            family = cls(**content)
        except (OSError, ValueError, TypeError, AttributeError) as error:
            problem = problem_in(error)
            raise UserError(f"{path} is damaged ({problem}).") from error
        if len({frozenset(task.parameters) for task in family.tasks}) > 1:
            raise UserError(f"The tasks in {path} do not all have the same parameters.")
        return family


class Rollouts(NamedTuple):
    dataset: Dataset
    values: np.ndarray  # (transitions,), the value that the expert's critic gave each action


def rollouts_path(folder: Path, number: int) -> Path:
    return folder / f"task_{number}.npz"


def expert_path(folder: Path, number: int) -> Path:
    return folder / f"task_{number}.safetensors"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_rollouts(folder: Path, number: int, task: Task) -> Rollouts:
    """Reads task `number`'s npz file, and checks its values and its checksum."""
    path = rollouts_path(folder, number)
    dataset = read_dataset(path)
    if not dataset.has_rewards:
        raise UserError(f"{path} has no rewards. Record the family again.")
    rows = len(dataset.transitions.rewards)
    try:
        with np.load(path) as file:
            values = np.asarray(file["values"], np.float32).reshape(rows)
    except (KeyError, ValueError) as error:
        raise UserError(f"{path} needs `values`, a number for each of {rows:,} rows.") from error
    wrong = ~np.isfinite(values)
    if wrong.any():
        row = wrong.argmax()
        raise UserError(f"{path} has {values[row]} in `values`, in row {row}. All must be finite.")
    _require_as_recorded(path, number, task)
    return Rollouts(dataset, values)


def read_framed_rollouts(
    folder: Path, number: int, task: Task, spec: Spec
) -> tuple[TaskBatch, np.ndarray]:
    """Reads and checks task `number`'s npz file, for an environment whose `spec` has frames.

    Returns:
        The transitions, with int32 `(rows, stack)` frame numbers for observations and actions in
        [-1, 1], and the uint8 frames `(frames, frame_bytes)`.
    """
    assert spec.frames is not None
    path = rollouts_path(folder, number)
    if not path.is_file():
        raise UserError(f"{path} is missing. Record the family again.")
    with naming_damage(str(path)), np.load(path) as file:
        columns = dict(file)
    frames, rows = columns.get("frames", np.zeros(0)), np.size(columns.get("rewards", ()))
    if frames.dtype != np.uint8 or frames.shape[1:] != (spec.frame_tree.frame_bytes,):
        raise UserError(
            f"{path} needs `frames`, with the {spec.frame_tree.frame_bytes:,} uint8 values that "
            "the environment shows at a step in each row. Record the family again."
        )

    def column(name: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        x = columns.get(name, np.zeros(0))
        if not (rows and x.shape == (rows, *shape) and x.dtype.kind in "biuf"):
            raise UserError(f"{path} needs `{name}`, with numbers of shape {(rows, *shape)}.")
        if not np.isfinite(x).all():
            raise UserError(f"{path} has NaN or infinity in `{name}`. All must be finite.")
        return x

    stacks = [column(x, (spec.frames.stack,)) for x in ("frame_numbers", "next_frame_numbers")]
    if not np.isin(stacks, np.arange(len(frames))).all():
        raise UserError(
            f"{path} has frame numbers that are not those of its {len(frames):,} frames."
        )
    first, following = np.array(stacks, np.int32)
    actions = spec.from_env_units(column("actions", spec.action_shape))
    rewards, values, ended = (
        column(x).astype(np.float32) for x in ("rewards", "values", "terminals")
    )
    _require_as_recorded(path, number, task)
    discounts = task.discount * (1 - ended)
    return TaskBatch(first, actions, rewards, discounts, following, values), frames


def _require_as_recorded(path: Path, number: int, task: Task) -> None:
    if task.sha256 not in (None, checksum(path)):
        raise UserError(
            f"{path} is not what was recorded for {task.name}, task {number} of {NAME}. Restore "
            "the order of tasks and files, or if you changed its data, delete the task's sha256."
        )
