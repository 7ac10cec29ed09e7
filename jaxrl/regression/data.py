"""Splits a family by task, and prepares its rollouts for the runs that learn from it."""

import dataclasses
import hashlib
import json
import math
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrl.buffers.rows import TaskRows
from jaxrl.buffers.samplers import ByTask
from jaxrl.config.settings import Settings
from jaxrl.datasets import preparation
from jaxrl.datasets.family import Family, read_rollouts
from jaxrl.errors import UserError, unknown_name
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

DEFAULT_VALIDATION_FRACTION = 0.15
VALIDATION_ROWS = 1024  # taken from each validation task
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
        training = [transitions_of(arena, number) for number in split.training]
        validation = [transitions_of(arena, number) for number in split.validation]
        rows = TaskBatch(*map(np.concatenate, zip(*training, strict=True)))
        spec = _spec(arena)
        if settings.normalize_observations:
            spec = spec.normalized_by(preparation.normalization_of(rows.observations))
        counts = np.array([len(task.rewards) for task in training])
        samples = [_validation_rows(task) for task in validation]
        held_out = TaskBatch(*map(np.stack, zip(*samples, strict=True)))  # (tasks, rows, ...)
        digest = hashlib.sha256(json.dumps(family.model_dump(), sort_keys=True).encode())
        for column in (*rows, *held_out):
            digest.update(np.ascontiguousarray(column, np.float32).data)
        task_names = {
            part: [family.tasks[number].name for number in numbers]
            for part, numbers in split._asdict().items()
        }
        description = {
            "transitions": len(rows.rewards),
            "tasks": task_names,
            "sha256": digest.hexdigest(),
        }
        shared_rows = SharedArrays.create(TaskRows(rows, counts))
        shared_held_out = SharedArrays.create(held_out)
        return cls(spec, shared_rows, shared_held_out, None, description, arena, split)

    def example_batch(self, batch_size: int) -> Any:
        shape = ByTask.shape(len(self.split.training), batch_size)
        blank = self.spec.blank_transition()
        fields = (*blank[:4], blank.next_observations, blank.rewards)
        return TaskBatch(*(np.zeros(shape + x.shape, x.dtype) for x in fields))

    def stepper(self, stack: Stack, settings: Settings) -> Stepper:
        assert self.held_out is not None
        return RegressionStepper(stack, self.held_out.on_device(), settings.validation_interval)

    def evaluator(self, settings: Settings) -> Evaluator:
        return ZeroShotEvaluator(self.arena, self.split.test, self.spec, settings.eval_episodes)


def transitions_of(arena: Arena, number: int) -> TaskBatch:
    """Returns one task's transitions `(rows, ...)`. Each observation begins with its parameters."""
    dataset, values = read_rollouts(arena.folder, number, arena.family.tasks[number])
    rows = preparation.transitions_for(dataset, arena.env_spec, note)
    first = arena.observed(number, rows.observations)
    following = arena.observed(number, rows.next_observations)
    discounts = arena.family.tasks[number].discount * rows.masks
    return TaskBatch(first, rows.actions, rows.rewards, discounts, following, values)


def _validation_rows(task: TaskBatch) -> TaskBatch:
    rows = evenly_spaced(len(task.rewards), VALIDATION_ROWS)
    return TaskBatch(*(column[rows] for column in task))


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
    parts.append(ObservationPart(("observation",), (arena.env_spec.observation_dim,)))
    return dataclasses.replace(arena.env_spec, observation_parts=tuple(parts))
