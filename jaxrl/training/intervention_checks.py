"""Refuses, before training, the interventions that do not fit the agent."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Agent
from jaxrl.errors import UserError
from jaxrl.hyperparameters import with_traced_floats
from jaxrl.networks import State
from jaxrl.plasticity import Intervention, StatefulIntervention
from jaxrl.plasticity.anatomy import Anatomy, anatomy_of
from jaxrl.plasticity.plans import Plan
from jaxrl.plasticity.weights import Selection, Weights, weights_of
from jaxrl.system.console import note
from jaxrl.training import updates
from jaxrl.training.fresh import fresh_memories, learner_shapes, state_shapes
from jaxrl.training.interventions import apply_one
from jaxrl.training.learner import Learner
from jaxrl.training.named_arrays import same_form, to_named
from jaxrl.training.readings import require_known_metric
from jaxrl.training.regime import Regime
from jaxrl.types import Array, Metrics

_STATEFUL = ("init", "intervene")


def check(plan: Plan, agent: Agent, regime: Regime, batch: Any, is_online: bool = True) -> None:
    """Refuses interventions that do not fit the agent. It traces them, and trains nothing."""
    if not plan.by_name:
        return
    state = state_shapes(agent, regime.spec)
    for name, intervention in plan.by_name.items():
        try:
            selection = intervention.selection(agent, state)
            if remark := intervention._require_fit(state, selection):
                note(f"{name} {remark}")
            if intervention.recycles_units:
                anatomy = anatomy_of(agent, state, batch)
                _require_hidden_layers(selection, anatomy)
                _note_mixed_channels(name, selection, anatomy, weights_of(state))
            if isinstance(intervention, Intervention):
                run = learner_shapes(agent, {}, regime.spec)
                after, metrics = _traced(name, with_traced_floats(intervention), run, batch, regime)
                if trigger := plan.scheduled[name].trigger:
                    run = learner_shapes(agent, plan.regularizers, regime.spec)
                    run = run._replace(schedules=None)
                    require_known_metric(trigger.metric, run, batch, regime, is_online)
            else:
                run = learner_shapes(agent, {name: plan.regularizers[name]}, regime.spec)
                updated, _ = updates.traced_update.eval_shape(run, batch, np.int32(0), regime)
                after, metrics = updated.state, {}
            _require_same_form(state, after, metrics)
        except UserError as error:
            raise UserError(f"In the intervention {name!r}: {error}") from error


def _traced(
    name: str, intervention: Intervention, run: Learner, batch: Any, regime: Regime
) -> tuple[State, Metrics]:
    """Returns the shapes of the networks and the metrics that an intervention gives."""
    memory = {}
    if isinstance(intervention, StatefulIntervention):
        if any(vars(StatefulIntervention)[x] is getattr(type(intervention), x) for x in _STATEFUL):
            raise UserError(f"A StatefulIntervention must have {' and '.join(_STATEFUL)}.")
        shapes = fresh_memories.eval_shape(run.agent, run.state, {name: intervention}, regime.spec)
        memory = to_named(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes[name]))
    inputs = (run, run.state, batch, np.int32(0), np.int32(0), memory, name)
    after, _, metrics = apply_one.eval_shape(intervention, *inputs)
    return after, metrics


def _require_hidden_layers(selection: Selection, anatomy: Anatomy) -> None:
    """Refuses a pattern that selects no hidden layer, even if another pattern does."""
    kernels = [f"{layer.path}/kernel" for layer in anatomy.hidden]
    if kernels and (idle := selection.idle_patterns(kernels)):
        raise UserError(
            f"{idle[0]!r} selects no layer of hidden units. Did you mean "
            f"{selection.nearest(idle[0], kernels)!r}? The agent's hidden layers are: "
            f"{', '.join(layer.path for layer in anatomy.hidden)}."
        )


def _note_mixed_channels(
    name: str, selection: Selection, anatomy: Anatomy, weights: Weights
) -> None:
    """Names the selected convolutions whose channels will never be recycled."""
    kernels = {path: f"{path}/kernel" for path in anatomy.mixed}
    if spared := [path for path, x in kernels.items() if x in selection and weights[x].ndim >= 4]:
        note(
            f"{name} leaves these convolutions alone, since their channels are mixed before the "
            f"next layer, as by a residual sum or min-max scaling: {', '.join(spared)}."
        )


def _require_same_form(before: State, after: State, metrics: Mapping[str, Array]) -> None:
    if not same_form(before, after):
        raise UserError("It must return a state with the same nets, shapes and types.")
    if wide := [name for name, x in metrics.items() if x.shape]:
        raise UserError(f"Its metric {wide[0]!r} must be a scalar.")
