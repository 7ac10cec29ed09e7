"""Reads the transitions that a run could draw, from its replay files or from its dataset."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.buffers.rows import FramedRows
from jaxrl.config.settings import Settings, stored_settings
from jaxrl.config.switching import Switching
from jaxrl.errors import UserError
from jaxrl.policies.loading import Policy, is_foreign_env
from jaxrl.policies.observations import given_form
from jaxrl.storage.checkpoints import Checkpoint, Checkpoints
from jaxrl.storage.tensors import DamagedFile
from jaxrl.system.console import quiet
from jaxrl.system.machine import free_bytes
from jaxrl.training.frame_store import COLUMN as FRAMES
from jaxrl.types import Batch, Spec

_OBSERVED = ("observations", "next_observations")


class Piece(NamedTuple):
    """Consecutive stored transitions."""

    first: int  # the index of its first row in the buffer; negative if that row has left it
    rows: Batch
    frames: np.ndarray | None  # which the observations index, if the spec has frames


@dataclasses.dataclass(frozen=True)
class Rows:
    """`count` transitions, of which only one piece at a time need be in memory."""

    count: int
    spec: Spec
    pieces: Callable[[], Iterator[Piece]]

    def read(self, places: np.ndarray) -> Batch:
        """Returns the rows at these ascending places, in the environment's forms and units."""
        spec = self.spec
        if (needed := len(places) * spec.transition_bytes) > free_bytes():
            raise UserError(
                f"{len(places):,} transitions would take {needed / 2**30:.1f} GiB, which is more "
                "than is free. Draw fewer, as with run.sample(1000)."
            )
        result = spec.blank_stored(len(places))
        for first, rows, frames in self.pieces():
            start, stop = np.searchsorted(places, [first, first + len(rows.rewards)])
            for name, column in zip(Batch._fields, result, strict=True):
                values = getattr(rows, name)[places[start:stop] - first]
                is_numbered = frames is not None and name in _OBSERVED
                column[start:stop] = np.asarray(frames)[values] if is_numbered else values
        actions = spec.to_env_units(result.actions)
        return result._replace(
            actions=actions if spec.is_discrete else actions.astype(np.float32),
            **{name: given_form(getattr(result, name), spec) for name in _OBSERVED},
        )


def rows_in_buffer(checkpoint: Checkpoint, config: Mapping[str, Any]) -> range:
    """Returns the numbers of the transitions that the run could draw at `checkpoint`.

    Its replay files may also hold older ones, which were overwritten or cleared.
    """
    settings = stored_settings(config["settings"])
    switching, step = Switching.of(config["settings"]), checkpoint.step
    inserted = step * settings.num_envs
    oldest = max(
        inserted - settings.replay_buffer_size,
        switching.cleared_steps(step) * settings.num_envs if switching else 0,
        (config.get("branch") or {}).get("forgotten_steps", 0) * settings.num_envs,
        checkpoint.segments[0].start if checkpoint.segments else inserted,
    )
    return range(oldest, inserted)


def buffer_rows(
    checkpoints: Checkpoints, checkpoint: Checkpoint, config: Mapping[str, Any], spec: Spec
) -> Rows:
    """Returns the rows in the buffer at `checkpoint`."""
    held, step = rows_in_buffer(checkpoint, config), checkpoint.step

    def pieces() -> Iterator[Piece]:
        try:
            for first, columns in checkpoints.replay_rows(checkpoint, held.start):
                if FRAMES in columns:  # a file's first frame has the lowest number in its rows
                    lowest = min(columns[name].min() for name in _OBSERVED)
                    columns |= {name: columns[name] - lowest for name in _OBSERVED}
                rows = Batch._make(columns[name] for name in Batch._fields)
                yield Piece(first - held.start, rows, columns.get(FRAMES))
        except DamagedFile as error:
            if step in checkpoints.paths().values():
                raise
            raise UserError(
                f"Training has gone on, and has deleted the checkpoint at step {step:,}. Load the "
                "run again. Those that --keep_interval asks for are never deleted."
            ) from error

    return Rows(len(held), spec, pieces)


def dataset_rows(folder: Path, config: Mapping[str, Any], policy: Policy) -> Rows:
    """Returns the rows that an offline run trained on, which must be as they were then."""
    settings = stored_settings(config["settings"])
    if settings.dataset is None:
        raise UserError("A regressor has no replay buffer. Its data are in its --family.")
    try:
        with quiet():  # the notes were shown when the run began
            rows = _training_rows(folder, settings, config, policy)
    except UserError as error:
        raise UserError(
            f"An offline run has no buffer of its own, and its dataset cannot be used: {error}"
        ) from error
    piece = Piece(0, *rows) if isinstance(rows, FramedRows) else Piece(0, rows, None)
    return Rows(len(piece.rows.rewards), policy.spec, lambda: iter([piece]))


def _training_rows(
    folder: Path, settings: Settings, config: Mapping[str, Any], policy: Policy
) -> Any:
    from jaxrl.jobs.data import Data, read_source  # these import Gymnasium

    spec = Spec.from_json(config["spec"]).normalized_by(None) if settings.env_name else None
    is_foreign = is_foreign_env(settings.env_name or "", folder)
    time_limits = [settings.max_episode_steps] if is_foreign else _time_limits(settings)
    problem = f"{settings.dataset} no longer gives the transitions that were trained on"
    if is_foreign:
        problem += f", or needs the time limit of {settings.env_name!r}, whose code is not run here"
        # Drop the module's name, or comparing with the dataset's environment would import it.
        settings = dataclasses.replace(settings, env_name=str(settings.env_name).split(":")[-1])
    for time_limit in time_limits:
        dataset = read_source(settings, time_limit, spec)
        assert dataset
        data = Data.prepare(dataset, settings, spec, policy.agent.discrete, time_limit)
        if data.training and data.description["sha256"] == config["data"]["sha256"]:
            return data.training.on_host()
    raise UserError(f"{problem}.")


def _time_limits(settings: Settings) -> Iterator[int | None]:
    """Yields the limits to read with. Only data that mark no episodes need the environment's."""
    yield settings.max_episode_steps
    if settings.env_name:
        from jaxrl.envs import env_maker

        given = (settings.env_kwargs, settings.action_repeat, settings.max_episode_steps)
        yield env_maker(settings.env_name, *given).try_out().time_limit
