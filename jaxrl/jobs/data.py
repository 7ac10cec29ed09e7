"""An experiment's dataset, made ready once by the launcher and shared by all of its runs."""

import dataclasses
import hashlib
import re
import weakref
from typing import Any, Self

import jax

from jaxrl.buffers.rows import FramedRows
from jaxrl.config.settings import Settings
from jaxrl.datasets import Dataset, framed_rows, preparation, read_dataset
from jaxrl.datasets.table import COPIES_WHILE_LOADING, loading_bytes_of_frames, refusal
from jaxrl.envs import scrambled
from jaxrl.envs.goals import GoalColumns
from jaxrl.jobs.dataset_env import fitting_scores, mismatches
from jaxrl.jobs.shared_arrays import SharedArrays
from jaxrl.system.console import note
from jaxrl.training.evaluators.base import Evaluator
from jaxrl.training.stack import Stack
from jaxrl.training.steppers.base import Stepper
from jaxrl.training.steppers.held_out import HeldOut
from jaxrl.training.steppers.offline import OfflineStepper
from jaxrl.types import Array, Normalization, Spec
from jaxrl.types.frames import Frames

DEFAULT_VALIDATION_FRACTION = 0.1
_COLUMNS_OF_FLAGS = 4  # that a file may have beside its transitions, such as timeouts
# A job's stacks share one copy of the held-out frames on their device.
_held_out_frames: weakref.WeakKeyDictionary[SharedArrays, Array] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True)
class Data:
    """A dataset in shared memory, split into training and held-out rows."""

    spec: Spec  # with the normalisation, if there is one
    training: SharedArrays | None  # of a Batch `(transitions, ...)`, or with frames, `FramedRows`
    held_out: SharedArrays | None  # likewise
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
        spec = env_spec or _own_spec(dataset, settings, discrete)
        if env_spec is None:
            recorded = f" The data are from {dataset.env_name!r}." if dataset.env_name else ""
            note(f"Without --env_name, no episodes are played and no returns logged.{recorded}")
            if not 0 < settings.log_interval <= settings.max_steps:
                note("With this --log_interval and --max_steps, no loss is logged either.")
        elif dataset.env_name and _task(dataset.env_name) != _task(settings.env_name or ""):
            note(f"The data are from {dataset.env_name!r}, but --env_name is {settings.env_name}.")
        for text in mismatches(dataset, settings):
            note(text)
        preparation.note_whole_actions(dataset, spec, note)
        scores = fitting_scores(dataset, settings)
        fraction = _validation_fraction(settings, dataset)
        chosen, validation = preparation.split(
            dataset, fraction, settings.n_trajectories, settings.data_seed
        )
        if settings.validation_dataset is not None:
            validation = _read(settings.validation_dataset, settings, time_limit, spec)
        rows = _rows_for(chosen, spec)
        if settings.mode == "offline" and settings.normalize_observations:
            spec = spec.normalized_by(_normalization(rows, spec, settings))
        held_out = SharedArrays.create(_rows_for(validation, spec)) if validation else None
        training, digest = SharedArrays.create(rows), hashlib.sha256()
        for column in jax.tree.leaves(training.on_host()):
            digest.update(column.data)
        description = {
            "transitions": int(chosen.lengths.sum()),
            "episodes": len(chosen.lengths),
            "sha256": digest.hexdigest(),
        }
        if spec.frames:
            description["frames"] = rows.frames.shape[0]
            if env_spec is None and dataset.env_flags:  # for whoever plays the policy later
                description["env_flags"] = dict(dataset.env_flags)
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

    @property
    def training_bytes(self) -> int:
        """The memory that the training rows take, with their frames. It needs no arrays."""
        spec, count = self.spec, self.description["transitions"]
        if not spec.frames:
            return int(count * spec.transition_bytes)
        stack, frame_bytes = spec.frames.stack, spec.frame_tree.frame_bytes
        numbered = spec.transition_bytes - 2 * stack * (frame_bytes - 4)
        return int(count * numbered + self.description["frames"] * frame_bytes)

    def rows(self) -> Any:
        """Returns the training rows on the host, without any frames, or None if none are held."""
        rows = self.training and self.training.on_host()
        return rows.rows if isinstance(rows, FramedRows) else rows

    def example_batch(self, batch_size: int) -> Any:
        """Returns zeros in the shapes of a batch."""
        return self.spec.blank_batch(batch_size)

    def stepper(self, stack: Stack, settings: Settings) -> Stepper:
        """Returns the stepper that learns from these data alone."""
        if not self.held_out:
            return OfflineStepper(stack, None)
        rows, frames = self.held_out.on_host(), None
        if isinstance(rows, FramedRows):
            if self.held_out not in _held_out_frames:
                _held_out_frames[self.held_out] = jax.device_put(rows.frames, may_alias=True)
            rows, frames = rows.rows, _held_out_frames[self.held_out]
        sample = HeldOut.sample_of(rows, stack.learners.agent, frames)
        return OfflineStepper(stack, jax.device_put(sample))

    def evaluator(self, settings: Settings) -> Evaluator | None:
        """Returns an evaluator if the data bring environments of their own."""
        return None

    @property
    def descriptors(self) -> list[int]:
        """The open files that a worker must inherit."""
        return [shared.descriptor for shared in (self.training, self.held_out) if shared]


def read_source(
    settings: Settings, time_limit: int | None, env_spec: Spec | None = None
) -> Dataset | None:
    """Reads the dataset of `--dataset` or `--prefill`. Returns None if there is neither."""
    source = settings.dataset if settings.mode == "offline" else settings.prefill
    return None if source is None else _read(source, settings, time_limit, env_spec)


def _read(source: str, settings: Settings, time_limit: int | None, spec: Spec | None) -> Dataset:
    stack = settings.frame_stack if settings.pixels else None
    options = (time_limit, settings.columns, settings.layout)
    dataset = read_dataset(
        source, *options, pixels=settings.pixels, frame_stack=stack, env_spec=spec
    )
    for text in dataset.notes:
        note(f"{source}: {text}")
    return dataset


def _own_spec(dataset: Dataset, settings: Settings, discrete: bool) -> Spec:
    """Returns the spec for training without an environment."""
    spec = preparation.own_spec(dataset, discrete, note)
    if not spec.frames:
        return dataclasses.replace(spec, frames=Frames(1, ())) if settings.keep_structure else spec
    for place in spec.frames.images:
        height, width, *channels = shape = spec.observation_parts[place].shape
        is_other_size = settings.image_size and {height, width} != {settings.image_size}
        if is_other_size or (settings.grayscale and channels not in ([], [1])):
            flag = "--image_size" if is_other_size else "--grayscale"
            problem = f"its images have shape {shape}, and {flag} changes only an environment's"
            raise refusal(dataset.name, f"{problem}. Leave that out")
    return spec


def _rows_for(dataset: Dataset, spec: Spec) -> Any:
    """Returns a dataset's transitions as a `Batch`, or as `FramedRows` if `spec` has frames."""
    rows = preparation.transitions_for(dataset, spec, note)
    return FramedRows(*framed_rows.picked(dataset, rows, spec)) if spec.frames else rows


def _normalization(rows: Any, spec: Spec, settings: Settings) -> Normalization | None:
    """Returns the statistics of all that is observed and is no image."""
    if not spec.frames:
        return preparation.normalization_of(rows.observations, _swapped_columns(spec, settings))
    if len(spec.frames.images) == len(spec.observation_parts):
        return None
    values = framed_rows.float_values(rows.frames, spec)
    return preparation.normalization_of(values[rows.rows.observations[:, -1]])


def _swapped_columns(spec: Spec, settings: Settings) -> tuple[slice, slice] | None:
    """Returns the columns of the two goals, if hindsight puts one in the other's place."""
    if not settings.hindsight:
        return None
    columns = GoalColumns.of(spec, str(settings.env_name))
    return columns.achieved, columns.desired


def _loading_bytes(dataset: Dataset) -> int:
    """Returns no less than a reader's `require_room` demands for the dataset's file."""
    rows = len(dataset.transitions.rewards)
    width = sum(column[0].size for column in dataset.transitions) + _COLUMNS_OF_FLAGS
    last_rows = len(dataset.lengths)  # which may have made no transition
    needed = COPIES_WHILE_LOADING * 4 * (rows + last_rows) * width
    if dataset.frames is not None:
        count, frame_bytes = dataset.frames.shape
        needed += loading_bytes_of_frames(max(count, rows + last_rows), frame_bytes)
    return int(needed)


def _task(env_name: str) -> str:
    """Returns an environment's name without its library and its version."""
    variant = scrambled.PREFIX if env_name.startswith(scrambled.PREFIX) else ""
    return variant + re.sub(r"^.*[/:]|-v\d+$", "", env_name).lower()


def _validation_fraction(settings: Settings, dataset: Dataset) -> float:
    if settings.validation_fraction is not None:
        return settings.validation_fraction
    if settings.env_name is not None or settings.validation_dataset is not None:
        return 0
    if (dataset.lengths > 0).sum() < 2:
        note("The dataset is one episode, so none is held out; --validation_dataset can name some.")
        return 0
    return DEFAULT_VALIDATION_FRACTION
