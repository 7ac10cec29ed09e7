"""An experiment's dataset, made ready once by the launcher and shared by all of its runs."""

import dataclasses
import hashlib
import re
from typing import Any, Self

from jaxrl.config.settings import Settings
from jaxrl.datasets import Dataset, preparation, read_dataset
from jaxrl.datasets.table import COPIES_WHILE_LOADING
from jaxrl.envs.goals import GoalColumns
from jaxrl.jobs.dataset_env import fitting_scores
from jaxrl.jobs.shared_arrays import SharedArrays
from jaxrl.system.console import note
from jaxrl.training.evaluators.base import Evaluator
from jaxrl.training.stack import Stack
from jaxrl.training.steppers.base import Stepper
from jaxrl.training.steppers.held_out import HeldOut
from jaxrl.training.steppers.offline import OfflineStepper
from jaxrl.types import Batch, Spec, with_next_actions

DEFAULT_VALIDATION_FRACTION = 0.1
_COLUMNS_OF_FLAGS = 4  # that a file may have beside its transitions, such as timeouts


@dataclasses.dataclass(frozen=True)
class Data:
    """A dataset in shared memory, split into training and held-out rows."""

    spec: Spec  # with the normalisation, if there is one
    training: SharedArrays | None  # of a Batch, `(transitions, ...)`
    held_out: SharedArrays | None  # of a HeldOut
    reference_scores: tuple[float, float] | None
    description: dict[str, Any]  # for config.json, with a digest of the training transitions
    # The most memory that reading the whole file takes, however few of its rows are chosen.
    loading_bytes: int = dataclasses.field(default=0, kw_only=True)
    without_rewards: str | None = dataclasses.field(default=None, kw_only=True)  # a dataset's name

    @classmethod
    def prepare(
        cls,
        dataset: Dataset,
        settings: Settings,
        env_spec: Spec | None,
        discrete: bool,
        time_limit: int | None,
    ) -> Self:
        """Splits and normalises a dataset. `env_spec` is None if there is no environment."""
        spec = env_spec or preparation.own_spec(dataset, discrete, note)
        if env_spec is None:
            recorded = f" The data are from {dataset.env_name!r}." if dataset.env_name else ""
            note(f"Without --env_name, no episodes are played and no returns logged.{recorded}")
            if not 0 < settings.log_interval <= settings.max_steps:
                note("With this --log_interval and --max_steps, no loss is logged either.")
        elif dataset.env_name and _task(dataset.env_name) != _task(settings.env_name or ""):
            note(f"The data are from {dataset.env_name!r}, but --env_name is {settings.env_name}.")
        preparation.note_whole_actions(dataset, spec, note)
        scores = fitting_scores(dataset, settings)
        fraction = _validation_fraction(settings, dataset)
        chosen, validation = preparation.split(
            dataset, fraction, settings.n_trajectories, settings.data_seed
        )
        if settings.validation_dataset is not None:
            validation = _read(settings.validation_dataset, settings, time_limit)
        transitions = preparation.transitions_for(chosen, spec, note)
        if settings.mode == "offline" and settings.normalize_observations:
            pooled = _swapped_columns(spec, settings)
            spec = spec.normalized_by(
                preparation.normalization_of(transitions.observations, pooled)
            )
        held_out = None
        if validation:
            rows = preparation.transitions_for(validation, spec, note)
            held_out = SharedArrays.create(_held_out_sample(rows))
        training, digest = SharedArrays.create(transitions), hashlib.sha256()
        for column in training.on_host():
            digest.update(column.data)
        description = {
            "transitions": len(transitions.rewards),
            "episodes": len(chosen.lengths),
            "sha256": digest.hexdigest(),
        }
        unpaid = next((x.name for x in (dataset, validation) if x and not x.has_rewards), None)
        loading = _loading_bytes(dataset)
        if validation and settings.validation_dataset is not None:
            loading += _loading_bytes(validation)
        return cls(
            spec,
            training,
            held_out,
            scores,
            description,
            loading_bytes=loading,
            without_rewards=unpaid,
        )

    def example_batch(self, batch_size: int) -> Any:
        """Returns zeros in the shapes of a batch."""
        return self.spec.blank_batch(batch_size)

    def stepper(self, stack: Stack, settings: Settings) -> Stepper:
        """Returns the stepper that learns from these data alone."""
        held_out = self.held_out.on_device() if self.held_out else None
        if held_out and not stack.learners.agent.needs_next_actions:
            held_out = held_out._replace(batches=Batch(*held_out.batches[: len(Batch._fields)]))
        return OfflineStepper(stack, held_out)

    def evaluator(self, settings: Settings) -> Evaluator | None:
        """Returns an evaluator if the data bring environments of their own."""
        return None

    @property
    def descriptors(self) -> list[int]:
        """The open files that a worker must inherit."""
        return [shared.descriptor for shared in (self.training, self.held_out) if shared]


def read_source(settings: Settings, time_limit: int | None) -> Dataset | None:
    """Reads the dataset of `--dataset` or `--prefill`. Returns None if there is neither."""
    source = settings.dataset if settings.mode == "offline" else settings.prefill
    return None if source is None else _read(source, settings, time_limit)


def _read(source: str, settings: Settings, time_limit: int | None) -> Dataset:
    dataset = read_dataset(source, time_limit, settings.columns, settings.layout)
    for text in dataset.notes:
        note(f"{source}: {text}")
    return dataset


def _swapped_columns(spec: Spec, settings: Settings) -> tuple[slice, slice] | None:
    """Returns the columns of the two goals, if hindsight puts one in the other's place."""
    if not settings.hindsight:
        return None
    columns = GoalColumns.of(spec, str(settings.env_name))
    return columns.achieved, columns.desired


def _held_out_sample(transitions: Batch) -> HeldOut:
    """Samples held-out rows, always with next actions, since several agents may share the data."""
    rows: Any = with_next_actions(transitions)
    return HeldOut.sample_of(rows)


def _loading_bytes(dataset: Dataset) -> int:
    """Returns no less than a reader's `require_room` demands for the dataset's file."""
    rows = len(dataset.transitions.rewards)
    width = sum(column[0].size for column in dataset.transitions) + _COLUMNS_OF_FLAGS
    last_rows = len(dataset.lengths)  # which may have made no transition
    return int(COPIES_WHILE_LOADING * 4 * (rows + last_rows) * width)


def _task(env_name: str) -> str:
    """Returns an environment's name without its library and its version."""
    return re.sub(r"^.*[/:]|-v\d+$", "", env_name).lower()


def _validation_fraction(settings: Settings, dataset: Dataset) -> float:
    if settings.validation_fraction is not None:
        return settings.validation_fraction
    if settings.env_name is not None or settings.validation_dataset is not None:
        return 0
    if (dataset.lengths > 0).sum() < 2:
        note("The dataset is one episode, so none is held out; --validation_dataset can name some.")
        return 0
    return DEFAULT_VALIDATION_FRACTION
