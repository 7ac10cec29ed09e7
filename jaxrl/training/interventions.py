"""Applies each run's scheduled interventions to its slot, between steps.

Interventions work on one run at a time and outside the update, so the runs of a stack may have
any schedules, triggers and strengths, and none of them is compiled in.
"""

import functools
import inspect
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxrl.buffers.samplers import Pooled
from jaxrl.errors import UserError
from jaxrl.hyperparameters import at_clock, with_traced_floats
from jaxrl.networks import State
from jaxrl.networks.net import reprojected
from jaxrl.plasticity import Intervention, Memory, StatefulIntervention
from jaxrl.plasticity.schedules import NEVER
from jaxrl.plasticity.weights import weights_of
from jaxrl.storage.tensors import Arrays
from jaxrl.streams import Stream, named_key, stream_key
from jaxrl.training.fresh import fresh_memories
from jaxrl.training.intervention_records import Records
from jaxrl.training.learner import Learner
from jaxrl.training.named_arrays import from_named, same_form, to_named
from jaxrl.training.readings import TRAIN_RETURN, Readings
from jaxrl.training.regime import Regime
from jaxrl.training.run import Run
from jaxrl.training.stack import Stack
from jaxrl.types import Array, Batch, Metrics, Row


class _Results(NamedTuple):
    state: State
    memory: Memory
    metrics: Metrics


@functools.partial(jax.jit, static_argnames="name")
def apply_one(
    intervention: Intervention,
    run: Learner,
    fresh: State,
    batch: Batch,
    step: Array,
    made: Array,
    memory: Arrays,
    name: str,
) -> _Results:
    """Applies one intervention to one run, after `step` steps and `made` updates."""
    key = named_key(stream_key(run.seed, Stream.INTERVENTIONS, step), name)
    context = intervention.context(run.agent, run.state, key, batch).at(step, made)
    if isinstance(intervention, StatefulIntervention):
        blank = intervention.context(run.agent, run.state, key, batch)
        before = from_named(jax.eval_shape(lambda: intervention.init(run.state, blank)), memory)
        state, after, metrics = intervention.intervene(run.state, fresh, before, context)
        if not same_form(before, jax.eval_shape(lambda: after)):
            raise UserError("It must return a memory with the same keys, shapes and types.")
    else:
        (state, metrics), after = intervention.apply(run.state, fresh, context), {}
    return _Results(reprojected(run.state, state), after, metrics)


def state_after(**arguments: Any) -> State:
    """Returns the networks that one intervention leaves, given the arguments of `apply_one`."""
    state: State = inspect.unwrap(apply_one)(**arguments).state
    return state


class Call(NamedTuple):
    """All that is needed to apply one intervention again."""

    run: Learner
    inputs: dict[str, Any]  # the other arguments of `state_after`
    name: str
    intervention: Intervention
    fresh: State

    def results(self, **changes: Any) -> _Results:
        """Applies the intervention, with `changes` to its inputs."""
        inputs = self.inputs | changes
        return apply_one(self.intervention, self.run, self.fresh, name=self.name, **inputs)

    def uses_batch(self, *fields: str) -> bool:
        """Returns whether any of these fields of its results depends on the batch's values."""

        def chosen(batch: Batch) -> list[Any]:
            return [getattr(self.results(batch=batch), field) for field in fields]

        jaxpr = jax.make_jaxpr(chosen)(self.inputs["batch"]).jaxpr
        return any(partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1])


class _Outcome(NamedTuple):
    """What follows one step in one run."""

    run: Learner | None  # None if no intervention acts
    records: Records
    row: Row


class Interventions:
    """A `Periodic` for the scheduled interventions of a stack's runs.

    An intervention that follows a step is logged with that step, but changes the networks only
    when the next one begins. Checkpoints therefore hold the networks that were scored, and a run
    that ends on a reset keeps what it has learned. The same holds for memories and triggers, so a
    resumed run makes that step's decisions again.
    """

    phase = "interventions"

    def __init__(
        self,
        stack: Stack,
        runs: Sequence[Run],
        snapshot_envs: Callable[[int], Arrays],
        on_applied: Callable[[int, Call, State], None] = lambda *_: None,
    ) -> None:
        """Prepares for the plans of `runs`.

        Args:
            stack: Holds the runs, each in the slot of its place in `runs`.
            runs: The stack's runs.
            snapshot_envs: Returns a slot's episodes, from which triggers read `train_return`.
            on_applied: Gets the slot, the call and the new networks after each intervention.
        """
        self._stack = stack
        self._plans = [run.plan for run in runs]
        self._snapshot_envs, self._on_applied = snapshot_envs, on_applied
        self._outcomes: dict[int, _Outcome] = {}
        self._next_steps: dict[tuple[int, str], int] = {}  # by slot and intervention
        self._records: dict[int, Records] = {}
        # By slot and step, the records from before the latest change, which a stop may take back.
        self._earlier: dict[int, dict[int, Records]] = {}

    def admit(self, slot: int, saved: Arrays) -> None:
        """Takes up a run that has joined the stack. What `saved` lacks is made fresh."""
        plan = self._plans[slot]
        self._records[slot] = records = Records.from_checkpoint(plan, saved)
        for name, (intervention, *_) in plan.scheduled.items():
            if isinstance(intervention, StatefulIntervention) and name not in records.memories:
                records.memories[name] = self._fresh_memory(slot, name, self._stack.take(slot))

    def snapshot(self, slot: int) -> Arrays:
        """Returns the slot's memories and triggers, as they are before this step's turn."""
        return self._earlier.get(slot, {}).get(self._stack.step, self._records[slot]).arrays()

    def next_step(self) -> int:
        """Returns the first step after the present one at which any intervention is due."""
        steps = [NEVER]
        for slot in self._stack.seeds:
            steps += self._steps(slot, self._stack.step).values()
        return min(steps)

    def rows(self) -> dict[int, Row]:
        """Computes the interventions that follow this step, and returns what to log, by slot."""
        return {slot: x.row for slot, x in self._prepare().items() if x.row}

    def apply(self) -> list[int]:
        """Puts the results of this step's interventions into the stack. Returns their slots."""
        outcomes, self._outcomes, changed = self._prepare(), {}, []
        for slot, (run, records, _) in outcomes.items():
            self._earlier[slot] = {self._stack.step: self._records[slot]}
            self._records[slot] = records
            if run is not None:
                self._stack.put(slot, run)
                changed.append(slot)
        if changed:
            self._stack.follow_schedules(intervened=changed)
        return changed

    def _steps(self, slot: int, after: int) -> dict[str, int]:
        """Returns the first step after `after` at which each of the slot's interventions is due."""
        for name, (_, schedule, _) in self._plans[slot].scheduled.items():
            if self._next_steps.get((slot, name), after) <= after:
                updates_by = self._stack.regime.updates_by
                self._next_steps[slot, name] = schedule.next_after(after, updates_by)
        return {name: self._next_steps[slot, name] for name in self._plans[slot].scheduled}

    def _prepare(self) -> dict[int, _Outcome]:
        """Returns the outcome for each slot that is due, computed only once."""
        stack, batches = self._stack, None
        readings = Readings(stack, self._snapshot_envs)
        for slot in stack.seeds.keys() - self._outcomes.keys():
            steps = self._steps(slot, stack.step - 1)
            if due := [name for name, step in steps.items() if step == stack.step]:
                acting, outcome = self._checked(slot, due, readings)
                if acting:
                    batches = batches or stack.sample(Stream.INTERVENTIONS, stack.regime.batch_size)
                    outcome = self._applied(slot, acting, batches[slot], outcome)
                self._outcomes[slot] = outcome
        return {slot: x for slot, x in self._outcomes.items() if slot in stack.seeds}

    def _checked(self, slot: int, due: list[str], readings: Readings) -> tuple[list[str], _Outcome]:
        """Checks the triggers that are due. Returns the interventions that act, and what to log."""
        step, acting, row = self._stack.step, [], {}
        before = self._records[slot]
        histories, memories = dict(before.histories), dict(before.memories)
        for name in due:
            intervention, _, trigger = self._plans[slot].scheduled[name]
            if self._lacks_rows and self._needs_rows(slot, name):
                continue
            if trigger is None:
                acting.append(name)
            elif not trigger.is_resting(histories[name], step):
                row[f"{name}/reading"] = reading = readings.of(slot, trigger)
                histories[name] = trigger.after(histories[name], step, reading)
                if step in histories[name].fired:
                    acting.append(name)
                    if intervention.is_marked:
                        self._stack.timetables[slot].add_reset(step)
        return acting, _Outcome(None, Records(histories, memories), row)

    def _applied(self, slot: int, names: list[str], batch: Batch, outcome: _Outcome) -> _Outcome:
        stack, memories = self._stack, outcome.records.memories
        row: Row = {"interventions": names} | outcome.row
        run, fresh = stack.take(slot), stack.fresh_state(slot)
        for name in names:
            intervention = self._present(slot, name)
            call = self._call(slot, name, run, fresh, batch, memories)
            state, memory, metrics = call.results()
            if self._lacks_rows and call.uses_batch("metrics"):
                metrics = {}
            self._on_applied(slot, call, state)
            renewed = intervention._renewed(run.state, intervention.selection(run.agent, run.state))
            run = run._replace(state=state)
            if renewed:
                run = _with_renewed_memories(run, renewed, stack.regime)
                for other in memories.keys() - {name}:
                    new = self._fresh_memory(slot, other, run)
                    memories[other] = memories[other] | _under(renewed, new, state)
            if name in memories:
                memories[name] = to_named(memory)
            row |= {f"{name}/{key}": x.tolist() for key, x in jax.device_get(metrics).items()}
            if intervention.is_marked:
                row["reset"] = True
        return outcome._replace(run=run, row=row)

    def _call(
        self, slot: int, name: str, run: Learner, fresh: State, batch: Batch, memories: Any
    ) -> Call:
        stack = self._stack
        step, made = np.int32(stack.step), np.int32(stack.regime.updates_by(stack.step))
        inputs = {"batch": batch, "step": step, "made": made, "memory": memories.get(name, {})}
        return Call(run, inputs, name, with_traced_floats(self._present(slot, name)), fresh)

    @property
    def _lacks_rows(self) -> bool:
        """Whether a batch would hold the zeros of an empty buffer, as a branch's may at first."""
        stack = self._stack
        is_empty = stack.learners.buffer is not None and not stack.regime.kept_steps(stack.step)
        return is_empty and not isinstance(stack.regime.sampler.for_measuring(), Pooled)

    def _needs_rows(self, slot: int, name: str) -> bool:
        """Returns whether a batch decides if the intervention acts, or what it does."""
        stack, trigger = self._stack, self._plans[slot].scheduled[name].trigger
        if trigger and trigger.metric != TRAIN_RETURN:
            return True
        batch = stack.sample(Stream.INTERVENTIONS, stack.regime.batch_size)[slot]
        inputs = (stack.take(slot), stack.fresh_state(slot), batch, self._records[slot].memories)
        return self._call(slot, name, *inputs).uses_batch("state", "memory")

    def _present(self, slot: int, name: str) -> Intervention:
        """Returns an intervention with the values that its schedules have now."""
        clock = self._stack.timetables[slot].clock(self._stack.step)
        return at_clock(self._plans[slot].scheduled[name].intervention, clock)

    def _fresh_memory(self, slot: int, name: str, run: Learner) -> Arrays:
        parts = with_traced_floats({name: self._present(slot, name)})
        return to_named(fresh_memories(run.agent, run.state, parts, self._stack.regime.spec)[name])


def _under(selection: Container[str], arrays: Arrays, state: State) -> Arrays:
    """Returns a memory's arrays that lie under the paths of the selected weights."""
    paths = tuple(f"{path}/" for path in weights_of(state) if path in selection)
    return {name: x for name, x in arrays.items() if f"{name}/".startswith(paths)}


def _with_renewed_memories(run: Learner, selection: Container[str], regime: Regime) -> Learner:
    """Resets what the regularizers remember about the layers in `selection`."""
    if not run.memories:
        return run
    memories = {}
    for name, new in fresh_memories(run.agent, run.state, run.regularizers, regime.spec).items():
        old = run.memories[name]
        memories[name] = {path: new[path] if path in selection else old[path] for path in new}
    return run._replace(memories=memories)
