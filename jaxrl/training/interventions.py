"""Applies each run's scheduled interventions to its slot, between steps.

Interventions work on one run at a time and outside the update, so the runs of a stack may have
any schedules and strengths, and none of them is compiled in.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Agent
from jaxrl.errors import UserError
from jaxrl.hyperparameters import at_clock, with_traced_floats
from jaxrl.networks import State
from jaxrl.networks.net import reprojected
from jaxrl.plasticity import Intervention
from jaxrl.plasticity.anatomy import Anatomy, anatomy_of
from jaxrl.plasticity.plans import Plan
from jaxrl.plasticity.schedules import NEVER
from jaxrl.plasticity.weights import Selection
from jaxrl.streams import Stream, named_key, stream_key
from jaxrl.training import updates
from jaxrl.training.fresh import fresh_memories, learner_shapes, state_shapes
from jaxrl.training.learner import Learner
from jaxrl.training.named_arrays import same_form
from jaxrl.training.regime import Regime
from jaxrl.training.run import Run
from jaxrl.training.stack import Stack
from jaxrl.types import Array, Batch, Metrics, Row


@functools.partial(jax.jit, static_argnames="name")
def _apply(
    intervention: Intervention, run: Learner, fresh: State, batch: Batch, step: Array, name: str
) -> tuple[State, Metrics]:
    key = named_key(stream_key(run.seed, Stream.INTERVENTIONS, step), name)
    context = intervention.context(run.agent, run.state, key, batch)
    state, metrics = intervention.apply(run.state, fresh, context)
    return reprojected(run.state, state), metrics


class Interventions:
    """A `Periodic` for the scheduled interventions of a stack's runs.

    An intervention that follows a step is logged with that step, but changes the networks only
    when the next one begins. Checkpoints therefore hold the networks that were scored, and a run
    that ends on a reset keeps what it has learned.
    """

    phase = "interventions"

    def __init__(self, stack: Stack, runs: Sequence[Run]) -> None:
        self._stack = stack
        self._plans = [run.plan for run in runs]
        self._outcomes: dict[int, tuple[Learner, Row]] = {}
        self._next_steps: dict[tuple[int, str], int] = {}  # by slot and intervention

    def next_step(self) -> int:
        """Returns the first step after the present one at which any intervention is due."""
        steps = [NEVER]
        for slot in self._stack.seeds:
            steps += self._steps(slot, self._stack.step).values()
        return min(steps)

    def rows(self) -> dict[int, Row]:
        """Computes the interventions that follow this step, and returns what to log, by slot."""
        return {slot: row for slot, (_, row) in self._prepare().items()}

    def apply(self) -> list[int]:
        """Puts the results of this step's interventions into the stack. Returns their slots."""
        outcomes, self._outcomes = self._prepare(), {}
        for slot, (run, _) in outcomes.items():
            self._stack.put(slot, run)
        if outcomes:
            self._stack.follow_schedules(intervened=list(outcomes))
        return list(outcomes)

    def _steps(self, slot: int, after: int) -> dict[str, int]:
        """Returns the first step after `after` at which each of the slot's interventions is due."""
        for name, (_, schedule) in self._plans[slot].scheduled.items():
            if self._next_steps.get((slot, name), after) <= after:
                updates_by = self._stack.regime.updates_by
                self._next_steps[slot, name] = schedule.next_after(after, updates_by)
        return {name: self._next_steps[slot, name] for name in self._plans[slot].scheduled}

    def _prepare(self) -> dict[int, tuple[Learner, Row]]:
        """Returns the changed run and its log row for each slot that is due, computed only once."""
        stack, batches = self._stack, None
        for slot in stack.seeds.keys() - self._outcomes.keys():
            steps = self._steps(slot, stack.step - 1)
            if due := [name for name, step in steps.items() if step == stack.step]:
                batches = batches or stack.sample(Stream.INTERVENTIONS, stack.regime.batch_size)
                self._outcomes[slot] = self._outcome(slot, due, batches[slot])
        return {slot: x for slot, x in self._outcomes.items() if slot in stack.seeds}

    def _outcome(self, slot: int, due: list[str], batch: Batch) -> tuple[Learner, Row]:
        stack = self._stack
        row: Row = {"interventions": due}
        run, fresh = stack.take(slot), stack.fresh_state(slot)
        clock = stack.timetables[slot].clock(stack.step)
        for name in due:
            intervention = at_clock(self._plans[slot].scheduled[name].intervention, clock)
            inputs = (run, fresh, batch, np.int32(stack.step), name)
            state, metrics = _apply(with_traced_floats(intervention), *inputs)
            run = run._replace(state=state)
            if intervention.renews_layers() and run.memories:
                run = _with_renewed_memories(run, intervention, stack.regime)
            row |= {f"{name}/{key}": x.tolist() for key, x in jax.device_get(metrics).items()}
            if intervention.is_marked:
                row["reset"] = True
        return run, row


def _with_renewed_memories(run: Learner, intervention: Intervention, regime: Regime) -> Learner:
    """Resets what the regularizers remember about the layers that the intervention selects."""
    selection = intervention.selection(run.agent, run.state)
    memories = {}
    for name, new in fresh_memories(run.agent, run.state, run.regularizers, regime.spec).items():
        old = run.memories[name]
        memories[name] = {path: new[path] if path in selection else old[path] for path in new}
    return run._replace(memories=memories)


def check(plan: Plan, agent: Agent, regime: Regime, batch: Any) -> None:
    """Refuses interventions that do not fit the agent. It traces them, and trains nothing."""
    if not plan.by_name:
        return
    state = state_shapes(agent, regime.spec)
    for name, intervention in plan.by_name.items():
        try:
            selection = intervention.selection(agent, state)
            if intervention.recycles_units:
                _require_hidden_layers(selection, anatomy_of(agent, state, batch))
            if isinstance(intervention, Intervention):
                run = learner_shapes(agent, {}, regime.spec)
                inputs = (run, state, batch, np.int32(0), name)
                after, metrics = _apply.eval_shape(with_traced_floats(intervention), *inputs)
            else:
                run = learner_shapes(agent, {name: plan.regularizers[name]}, regime.spec)
                updated, _ = updates.traced_update.eval_shape(run, batch, np.int32(0), regime)
                after, metrics = updated.state, {}
            _require_same_form(state, after, metrics)
        except UserError as error:
            raise UserError(f"In the intervention {name!r}: {error}") from error


def _require_hidden_layers(selection: Selection, anatomy: Anatomy) -> None:
    """Refuses a pattern that selects no hidden layer, even if another pattern does."""
    kernels = [f"{layer.path}/kernel" for layer in anatomy.hidden]
    if kernels and (idle := selection.idle_patterns(kernels)):
        raise UserError(
            f"{idle[0]!r} selects no layer of hidden units. Did you mean "
            f"{selection.nearest(idle[0], kernels)!r}? The agent's hidden layers are: "
            f"{', '.join(layer.path for layer in anatomy.hidden)}."
        )


def _require_same_form(before: State, after: State, metrics: Mapping[str, Array]) -> None:
    if not same_form(before, after):
        raise UserError("It must return a state with the same nets, shapes and types.")
    if wide := [name for name, x in metrics.items() if x.shape]:
        raise UserError(f"Its metric {wide[0]!r} must be a scalar.")
