"""A stack of learners on the device, and the ways in which single runs get in and out."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Agent
from jaxrl.errors import UserError
from jaxrl.networks import State
from jaxrl.plasticity.plans import Plan
from jaxrl.schedules import SAVED_AS
from jaxrl.storage.checkpoints import Replay
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.streams import Stream, stream_key
from jaxrl.training import measuring, normalizers, replay_transfer, run_axis, sampling, tally
from jaxrl.training.frame_store import FrameStore
from jaxrl.training.fresh import Regularizers, fresh_memories, fresh_state, stored_shapes
from jaxrl.training.intervention_records import triggered_resets
from jaxrl.training.learner import Learner
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.training.regime import Regime
from jaxrl.training.schedule_table import table_of
from jaxrl.training.scheduling import Timetable
from jaxrl.training.spare_heads import with_spare_heads
from jaxrl.training.stopwatch import Stopwatch
from jaxrl.types import Array, Batch, Metrics, Row

_measure = run_axis.over_runs(measuring.measure, static=["regime"])
_fresh_sampler_memory = jax.jit(Regime.sampler_memory, static_argnums=(0, 1))
# The loop logs these names itself.
_NOT_FOR_AGENTS = {
    *("step", "reset", "interventions", "return", "return_std", "length", "episodes"),
    *("train_return", "normalized_score", "overestimation", "evaluation_value", "buffer_size"),
}
_NONE: Regularizers = {}
_WITHOUT_REPLAY: Any = dict.fromkeys(("buffer", "frames", "priorities", "tally", "schedules"))


def _sample_at(
    run: Learner, *, step: Array, stream: Stream, size: int, regime: Regime, dataset: Any
) -> Batch:
    return sampling.sample(run, stream_key(run.seed, stream, step), step, size, regime, dataset)


_sample = run_axis.over_runs(_sample_at, static=["stream", "size", "regime"])


class Stack:
    """`width` slots on the device that share a step count, with one run in each.

    `seeds` maps the slots that are training to their seeds. Each slot has a buffer unless
    `capacity` is 0, and all slots share the one `dataset`. With `finds_nans`, an update that gives
    a NaN raises, as nans.py describes.
    """

    def __init__(
        self,
        example: Agent,
        regime: Regime,
        width: int,
        capacity: int,
        dataset: Any = None,
        regularizers: Regularizers = _NONE,
        finds_nans: bool = False,
    ) -> None:
        self.regime = regime
        self.finds_nans = finds_nans
        self.dataset = dataset
        self.width = width
        self.step = 0
        self._capacity = capacity
        self.stopwatch = Stopwatch()
        self.seeds: dict[int, int] = {}
        self.timetables: dict[int, Timetable] = {}
        self._shapes = stored_shapes(example, regularizers, regime, capacity)
        self.learners: Learner = run_axis.blank_stack(self._shapes, width)
        self.frame_store = FrameStore(regime, width, capacity) if self._shapes.frames else None

    def admit(
        self, slot: int, seed: int, agent: Agent, saved: Arrays | None, plan: Plan | None = None
    ) -> None:
        """Puts a run into `slot`. Whatever `saved` lacks of a `snapshot` is made fresh."""
        saved = saved or {}
        self.seeds[slot] = seed
        plan = plan or Plan()
        self.timetables[slot] = Timetable(agent, plan, self.regime, triggered_resets(plan, saved))
        agent, regularizers = self.timetables[slot].parts_at(self.step)
        self._put_table(slot)
        state = self.state_from(under_prefix("state", saved)) if saved else self.fresh_state(slot)
        memories = {}
        if remembered := under_prefix("memories", saved):
            memories = from_named(self._shapes.memories, remembered)
        elif regularizers:
            memories = fresh_memories(agent, state, regularizers, self.regime.spec)
        seen = normalizers.starting(agent, self.regime, saved, self.dataset)
        run = Learner(agent, np.uint32(seed), state, regularizers, memories, normalizers=seen)
        self.put(slot, run)
        if tallied := under_prefix("tally", saved):
            self._put_field(slot, "tally", from_named(self._shapes.tally, tallied))
        self.put_sampler_memory(slot, saved)
        if self.frame_store:
            self._set_frames(self.frame_store.admit(self.learners.frames, slot))

    def take(self, slot: int) -> Learner:
        """Returns the run in `slot` as NumPy arrays, without its replay and its table."""
        run: Learner = run_axis.take(self.learners._replace(**_WITHOUT_REPLAY), slot)
        return run

    def put(self, slot: int, run: Learner) -> None:
        """Writes a run into `slot`, and leaves the slot's replay and its table of schedules."""
        # Through the host, so that fresh and restored states use one compilation of `put`.
        replay = {name: getattr(self.learners, name) for name in _WITHOUT_REPLAY}
        learners = self.learners._replace(**_WITHOUT_REPLAY)
        self.learners = run_axis.put(learners, slot, jax.device_get(run))._replace(**replay)

    def fresh_state(self, slot: int) -> State:
        """Returns new networks for the run in `slot`. They differ from step to step."""
        seed, step = np.uint32(self.seeds[slot]), np.int32(self.step)
        agent, _ = self.timetables[slot].parts_at(
            self.step, has_intervened=True
        )  # as after a reset
        return fresh_state(agent, seed, step, self.regime.spec)

    def put_sampler_memory(self, slot: int, saved: Arrays) -> None:
        """Gives the slot's sampler its memory from a `snapshot`, or else an empty buffer's."""
        if not jax.tree.leaves(self._shapes.priorities):
            return
        if any(name.startswith("priorities") for name in saved):
            # A memory that follows the buffer's size grows with max_steps, by rows that are empty.
            may_resize = self.regime.sampler_capacity is None
            shapes = {"priorities": self._shapes.priorities}
            memory = from_named(shapes, saved, may_resize)["priorities"]
        else:
            memory = jax.device_get(_fresh_sampler_memory(self.regime, self._capacity))
        self._put_field(slot, "priorities", memory)

    def follow_schedules(self, intervened: Sequence[int] = ()) -> None:
        """Gives the learners their present hyperparameters, for all that is done between steps.

        The slots in `intervened` have had this step's interventions, which may restart schedules.
        """
        if self.learners.schedules is None:
            return
        for slot in intervened:
            self._put_table(slot, has_intervened=True)
        agent, regularizers = self.hyperparameters_at(self.step, intervened)
        self.learners = self.learners._replace(agent=agent, regularizers=regularizers)

    def hyperparameters_at(
        self, step: int, intervened: Sequence[int] = ()
    ) -> tuple[Agent, Regularizers]:
        """Returns the stacked agents and regularizers as they are after `step`."""
        runs = {slot: x.parts_at(step, slot in intervened) for slot, x in self.timetables.items()}
        filler = next(iter(runs.values()))  # for the slots that no run has joined
        every = [runs.get(slot, filler) for slot in range(self.width)]
        agents, regularizers = jax.device_put(jax.tree.map(lambda *x: np.array(x), *every))
        return agents, regularizers

    def scheduled_values(self, slot: int) -> Arrays:
        """Returns each schedule's present value, which a policy that is loaded later needs."""
        values = self.timetables[slot].values(self.step)
        return with_prefix(SAVED_AS, {name: np.array(x) for name, x in values.items()})

    def state_from(self, saved: Arrays) -> State:
        """Returns one run's networks from their named arrays."""
        return from_named(self._shapes.state, with_spare_heads(self._shapes.state, saved))

    def snapshot(self, slot: int) -> Arrays:
        """Returns all that training changes in `slot` except its buffer, as named arrays."""
        counted = {"tally": self.learners.tally, normalizers.PREFIX: self.learners.normalizers}
        return to_named(run_axis.take(self.learners.changing | counted, slot))

    def sample(self, stream: Stream, size: int) -> dict[int, Batch]:
        """Draws a batch `(size, ...)` for each live slot. Training must not use `stream`."""
        shared = {"step": np.int32(self.step), "regime": self.regime, "dataset": self.dataset}
        batches = jax.device_get(_sample(self.learners, stream=stream, size=size, **shared))
        return {slot: jax.tree.map(operator.itemgetter(slot), batches) for slot in self.seeds}

    def replay(self, slot: int) -> Replay:
        """Returns a reader of the slot's buffer, for saving it."""
        if self.learners.buffer is None:
            return Replay(lambda start, stop: {}, capacity=0, rows_per_segment=1)
        rows = replay_transfer.reader(self.learners.buffer, slot)
        if self.frame_store:
            rows = self.frame_store.reader(self.learners.frames, slot, rows)
        envs = self.regime.num_envs
        return rows._replace(rows_per_step=envs, first_row=self.regime.forgotten_steps * envs)

    def load_replay(self, slot: int, segments: Iterable[tuple[int, Arrays]]) -> None:
        """Refills the slot's buffer from (first transition's number, columns), oldest first."""
        for first, columns in segments:
            buffer = replay_transfer.load(self.learners.buffer, slot, first, columns)
            self.learners = self.learners._replace(buffer=buffer)
            if store := self.frame_store:
                # The store counts only the transitions that have reached this run.
                envs, forgotten = self.regime.num_envs, self.regime.forgotten_steps
                first, inserted = first - forgotten * envs, (self.step - forgotten) * envs
                self._set_frames(store.load(self.learners.frames, slot, first, columns, inserted))

    def make_room_for_frames(self) -> None:
        """Grows the rings of frames, if the next step could overfill one."""
        if self.frame_store:
            self._set_frames(self.frame_store.with_room(self.learners.frames))

    def metric_rows(self, latest_update: Metrics) -> dict[int, Row]:
        """Brings this step's `(width,)` update metrics to the host, and adds measured ones."""
        if not self.regime.updates_by(self.step):
            return {slot: self._with_schedules(slot, {}) for slot in self.seeds}
        measured = _measure(
            self.learners, step=np.int32(self.step), regime=self.regime, dataset=self.dataset
        )
        metrics: Mapping[str, np.ndarray] = jax.device_get(latest_update | measured)
        reserved = _NOT_FOR_AGENTS | {"task"} if self.regime.switching else _NOT_FOR_AGENTS
        if taken := reserved & metrics.keys():
            raise UserError(
                f"The agent's metric {min(taken)!r} has a name that the log uses. Rename it."
            )
        rows = {slot: {k: x[slot].tolist() for k, x in metrics.items()} for slot in self.seeds}
        return {slot: self._with_schedules(slot, row) for slot, row in rows.items()}

    def exploration_rows(self) -> dict[int, Row]:
        """Returns the buffer's size, and statistics of the episodes since the last call."""
        moments = np.array(self.learners.tally.moments)
        cleared = self.learners.tally._replace(moments=jax.device_put(np.zeros_like(moments)))
        self.learners = self.learners._replace(tally=cleared)
        size = min(self.regime.kept_steps(self.step) * self.regime.num_envs, self._capacity)
        return {slot: {"buffer_size": size} | tally.row_of(moments[slot]) for slot in self.seeds}

    def _with_schedules(self, slot: int, row: Row) -> Row:
        """Adds each schedule's value. If its name is taken, a suffix tells the two apart."""
        present = self.timetables[slot].values(self.step)
        values = {f"{k}_scheduled" if k in _NOT_FOR_AGENTS else k: x for k, x in present.items()}
        return {f"{k}_metric" if k in values else k: x for k, x in row.items()} | values

    def _put_table(self, slot: int, has_intervened: bool = False) -> None:
        timetable = self.timetables[slot]
        clock = timetable.clock(self.step, has_intervened)
        if table := table_of(timetable.parts, clock, is_offline=not self._capacity):
            self._put_field(slot, "schedules", table)

    def _set_frames(self, rings: Any) -> None:
        self.learners = self.learners._replace(frames=rings)

    def _put_field(self, slot: int, name: str, value: Any) -> None:
        stacked = run_axis.put(getattr(self.learners, name), slot, value)
        self.learners = self.learners._replace(**{name: stacked})
