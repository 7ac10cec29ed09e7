"""Splits a family by task, and prepares its rollouts for the runs that learn from it."""

import dataclasses
import functools
import hashlib
import json
import math
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxrl.buffers.rows import FramedRows, TaskRows
from jaxrl.buffers.samplers import ByTask
from jaxrl.config.settings import Settings
from jaxrl.datasets import preparation
from jaxrl.datasets.family import Family, read_framed_rollouts, read_rollouts
from jaxrl.errors import UserError, plural, unknown_name
from jaxrl.jobs.data import Data
from jaxrl.jobs.shared_arrays import SharedArrays
from jaxrl.regression.stepper import RegressionStepper
from jaxrl.regression.zero_shot import Arena, ZeroShotEvaluator
from jaxrl.system.console import note
from jaxrl.system.files import user_path
from jaxrl.training.evaluators.base import Evaluator
from jaxrl.training.stack import Stack
from jaxrl.training.steppers.base import Stepper
from jaxrl.training.steppers.held_out import evenly_spaced
from jaxrl.types import ObservationPart, Spec, TaskBatch
from jaxrl.types.frames import Frames
from jaxrl.types.windows import map_observations

DEFAULT_VALIDATION_FRACTION = 0.15
VALIDATION_ROWS = 1024  # taken from each validation task
VALIDATION_IMAGE_ROWS = 128  # fewer with images, since all are encoded at once
# The short names that --inputs accepts, and the task parameters that they stand for.
ALIASES = {"rew": ("speed",), "dyn": ("length",), "rew_dyn": ("speed", "length")}


class Split(NamedTuple):
    """The numbers of the tasks that are used for training, validation and testing."""

    training: list[int]
    validation: list[int]
    test: list[int]

    @classmethod
    def draw(cls, count: int, validation: float, test: float, seed: int) -> Self:
        """Splits `count` tasks at random, by the shares `validation` and `test`.

        Each share is rounded down, but one above 0 gets at least one task.

        Raises:
            UserError: If any of the three parts would be empty.
        """
        order = np.random.RandomState(seed).permutation(count).tolist()
        tests, held = _task_count(test, count), _task_count(validation, count)
        if not (tests and held and tests + held < count):
            raise UserError(
                f"{count} tasks give {tests} for tests and {held} for validation, but tests, "
                "validation and training each need one. Change --test_fraction or "
                "--validation_fraction."
            )
        test_tasks, validation_tasks, rest = np.split(order, [tests, tests + held])
        return cls(*(sorted(x.tolist()) for x in (rest, validation_tasks, test_tasks)))


def _task_count(share: float, count: int) -> int:
    # The 1e-9 keeps a product such as 0.29 * 100 from being rounded down to 28.
    return max(math.floor(share * count + 1e-9), 1) if share else 0


@dataclasses.dataclass(frozen=True)
class FamilyData(Data):
    """A regression's data: the training tasks' rows, and a sample of each validation task's."""

    arena: Arena
    split: Split

    @classmethod
    def read(cls, settings: Settings) -> Self:
        """Reads the family that `settings` names, and puts its rows into shared memory."""
        folder = user_path(settings.family or "")
        family, fraction = Family.read(folder), settings.validation_fraction
        fraction = DEFAULT_VALIDATION_FRACTION if fraction is None else fraction
        split = Split.draw(len(family.tasks), fraction, settings.test_fraction, settings.data_seed)
        arena = Arena.create(folder, family, _input_names(family, settings.inputs))
        _require_same_view(settings, arena)
        (rows, frames), counts = _joined([transitions_of(arena, x) for x in split.training])
        spec = _spec(arena)
        if settings.normalize_observations:
            spec = spec.normalized_by(preparation.normalization_of(_floats(rows, frames, spec)))
        samples = [_validation_rows(transitions_of(arena, x), spec) for x in split.validation]
        held_out = TaskBatch(*map(np.stack, zip(*samples, strict=True)))  # (tasks, rows, ...)
        digest = hashlib.sha256(json.dumps(family.content(), sort_keys=True).encode())
        for column in (*rows, *held_out, *([] if frames is None else [frames])):
            dtype = np.float32 if frames is None else None
            digest.update(np.ascontiguousarray(column, dtype).data)
        task_names = {
            part: [family.tasks[number].name for number in numbers]
            for part, numbers in split._asdict().items()
        }
        description = {
            "transitions": len(rows.rewards),
            "tasks": task_names,
            "sha256": digest.hexdigest(),
        }
        if frames is not None:
            description["frames"] = len(frames)
        by_task = TaskRows(rows, counts)
        shared_rows = SharedArrays.create(
            by_task if frames is None else FramedRows(by_task, frames)
        )
        shared_held_out = SharedArrays.create(held_out)
        return cls(spec, shared_rows, shared_held_out, None, description, arena, split)

    def example_batch(self, batch_size: int) -> Any:
        shape = ByTask.shape(len(self.split.training), batch_size)
        blank = self.spec.blank_transition()
        fields = (*blank[:4], blank.next_observations, blank.rewards)
        return jax.tree.map(lambda x: np.zeros(shape + x.shape, x.dtype), TaskBatch(*fields))

    def stepper(self, stack: Stack, settings: Settings) -> Stepper:
        assert self.held_out is not None
        return RegressionStepper(stack, self.held_out.on_device(), settings.validation_interval)

    def evaluator(self, settings: Settings) -> Evaluator:
        return ZeroShotEvaluator(self.arena, self.split.test, self.spec, settings.eval_episodes)


class Recorded(NamedTuple):
    """Transitions of experts. Each observation, or each frame, begins with its task's inputs."""

    rows: TaskBatch  # (rows, ...); with frames, the observations are frame numbers
    frames: np.ndarray | None = None  # uint8 (frames, frame_bytes)

    def at(self, index: np.ndarray) -> TaskBatch:
        """Returns the rows at `index`, with observations in the stored form."""
        batch = TaskBatch(*(column[index] for column in self.rows))
        return batch if self.frames is None else map_observations(self.frames.__getitem__, batch)


def transitions_of(arena: Arena, number: int) -> Recorded:
    """Reads one task's transitions."""
    task = arena.family.tasks[number]
    if arena.env_spec.frames:
        numbered, frames = read_framed_rollouts(arena.folder, number, task, arena.env_spec)
        return Recorded(numbered, arena.observed(number, frames))
    dataset, values = read_rollouts(arena.folder, number, task)
    rows = preparation.transitions_for(dataset, arena.env_spec, note)
    first = arena.observed(number, rows.observations)
    following = arena.observed(number, rows.next_observations)
    discounts = task.discount * rows.masks
    return Recorded(TaskBatch(first, rows.actions, rows.rewards, discounts, following, values))


def _joined(tasks: list[Recorded]) -> tuple[Recorded, np.ndarray]:
    """Returns the tasks' transitions one after another, and how many each task has."""
    batches = []
    frames: list[np.ndarray] = []
    for rows, own in tasks:
        if own is not None:
            rows = map_observations(functools.partial(np.add, sum(map(len, frames))), rows)
            frames.append(own)
        batches.append(rows)
    rows = TaskBatch(*map(np.concatenate, zip(*batches, strict=True)))
    counts = np.array([len(x.rewards) for x in batches])
    return Recorded(rows, np.concatenate(frames) if frames else None), counts


def _floats(rows: TaskBatch, frames: np.ndarray | None, spec: Spec) -> np.ndarray:
    """Returns the observations without their images, `(rows, values)`."""
    if frames is None:
        return rows.observations
    return spec.frame_tree.float_values(frames)[rows.observations[:, -1]]


def _validation_rows(task: Recorded, spec: Spec) -> TaskBatch:
    wanted = VALIDATION_IMAGE_ROWS if spec.frames and spec.frames.images else VALIDATION_ROWS
    return task.at(evenly_spaced(len(task.rows.rewards), wanted))


def _require_same_view(settings: Settings, arena: Arena) -> None:
    """Refuses flags that ask for other observations than the experts had."""
    pixels = arena.family.pixels
    if settings.pixels and not pixels:
        raise UserError(
            f"{arena.folder} has no images. Train its experts with --pixels and record them again, "
            "or leave out --pixels."
        )
    stack = pixels["frame_stack"] if pixels else 1
    if settings.frame_stack not in (Settings.frame_stack, stack):
        raise UserError(
            f"A regressor sees what the experts saw, which is {plural(stack, 'frame')} at a time. "
            "Leave out --frame_stack."
        )


def _input_names(family: Family, given: tuple[str, ...] | None) -> tuple[str, ...]:
    """Returns the parameters that `--inputs` names, or by default all that vary between tasks."""
    every = family.tasks[0].parameters
    varying = [k for k in every if len({task.parameters[k] for task in family.tasks}) > 1]
    if not varying:
        raise UserError("The family's tasks differ in no parameter. Sweep a number in env_kwargs.")
    names: list[str] = []
    for name in given or varying:
        if name in ALIASES and name not in every:
            names.extend(ALIASES[name])
        else:
            names.append(name)
    if unknown := set(names) - every.keys():
        raise unknown_name("task parameter", min(unknown), every)
    if hidden := [name for name in varying if name not in names]:
        note(f"The tasks also differ in {', '.join(hidden)}, which is not among the inputs.")
    return tuple(dict.fromkeys(names))


def _spec(arena: Arena) -> Spec:
    parts = [ObservationPart((name,), ()) for name in arena.inputs]
    own, frames = arena.env_spec.observation_parts, arena.env_spec.frames
    if frames:
        frames = Frames(frames.stack, tuple(len(parts) + place for place in frames.images))
        parts += [x._replace(path=("observation", *x.path)) for x in own]
    else:
        parts.append(ObservationPart(("observation",), (arena.env_spec.observation_dim,)))
    return dataclasses.replace(arena.env_spec, observation_parts=tuple(parts), frames=frames)
