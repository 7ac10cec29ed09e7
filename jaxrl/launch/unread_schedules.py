"""Refuses a schedule that training would ignore, such as one for `init_temperature`.

No class declares which of its fields are read when. The functions that training calls are traced
instead, and a float counts as read if any of their results depends on it.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.interpreters import partial_eval

from jaxrl.agents import Agent
from jaxrl.errors import UserError
from jaxrl.hyperparameters import Hyperparameters, schedules_in, with_traced_floats
from jaxrl.plasticity import Intervention, StatefulIntervention
from jaxrl.plasticity.plans import Plan
from jaxrl.streams import root_key
from jaxrl.training import learner as one_run
from jaxrl.training import normalizers, updates
from jaxrl.training.fresh import learner_shapes
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime

_Places = set[tuple[str, str]]  # of floats: the intervention's name, or "" for the agent, and field


def require_read_schedules(
    agent: Agent, plan: Plan, regime: Regime, batch: Any, explores: bool
) -> None:
    """Raises `UserError` for a schedule on a float that no step, update or evaluation reads."""
    parts: dict[str, Hyperparameters] = {"": agent, **plan.by_name}
    scheduled = {(owner, name) for owner, x in parts.items() for name in schedules_in(x)}
    # The framework reads some floats itself, for the scale of rewards and for n-step returns.
    scheduled -= {("", name) for name in normalizers.floats_read(agent)}
    if regime.n_step > 1:
        scheduled -= {("", "discount")}
    if not scheduled:
        return
    run = learner_shapes(agent, plan.regularizers, regime.spec)._replace(schedules=None)
    training = functools.partial(_training, regime=regime, explores=explores)
    if unread := scheduled - _read_by(training, parts, run, batch):
        owner, name = min(unread)
        where = f"In the intervention {owner!r}: " if owner else ""
        raise UserError(
            f"{where}{name} cannot have a schedule, since {type(parts[owner]).__name__} does not "
            "read it during training: only at the start, or with these settings not at all. Give "
            "it a single number."
        )


# Jitted only so that the points of a study that are alike share one trace.
@functools.partial(jax.jit, static_argnames=["regime", "explores"])
def _training(
    parts: dict[str, Any], run: Learner, batch: Any, step: Any, regime: Regime, explores: bool
) -> Any:
    """Calls all that can read a hyperparameter after the networks were made."""
    agent, state, key = parts[""], run.state, root_key(0)
    run = run._replace(agent=agent, regularizers={name: parts[name] for name in run.regularizers})
    updated, metrics = updates.traced_update(run, batch, step, regime)
    observation = regime.spec.blank_transition().observations
    action = agent.act(state, observation)
    results = [updated.changing, metrics, agent.after_step(state, step), action]
    results += [agent.value(state, observation, action), agent.measure(state, batch)]
    if explores:
        blank = regime.spec.observation_format.blank()
        observations = np.zeros((regime.num_envs, *blank.shape), blank.dtype)
        results.append(one_run.policy_actions(run, observations, step, regime))
    for part in parts.values():
        if isinstance(part, Intervention):
            context = part.context(agent, state, key, batch).at(step, step)
            if isinstance(part, StatefulIntervention):  # whose floats may reach only its memory
                results.append(part.intervene(state, state, part.init(state, context), context))
            else:
                results.append(part.apply(state, state, context))
    return results


def _read_by(
    function: Callable[..., Any], parts: dict[str, Hyperparameters], run: Learner, batch: Any
) -> _Places:
    """Returns the floats of `parts` on which a result of `function` depends."""
    jaxpr = jax.make_jaxpr(function)(with_traced_floats(parts), run, batch, np.int32(0)).jaxpr
    _, is_used = partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    paths = (path for path, _ in jax.tree.leaves_with_path(parts))
    return {(path[0].key, path[1].name) for path, used in zip(paths, is_used, strict=False) if used}
