"""Refuses an agent that does not suit its settings, its actions or its own parts."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxrl.agents import AGENTS, Agent
from jaxrl.buffers.own_sampler import trial_draw
from jaxrl.config.replay_rules import require_sensible_replay
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, describe
from jaxrl.fields import Choice
from jaxrl.jobs.data import Data
from jaxrl.training import normalizers, updates
from jaxrl.training.fresh import learner_shapes
from jaxrl.training.regime import Regime
from jaxrl.types import Spec, weights_in, with_next_actions, with_weights
from jaxrl.types.windows import with_window


def require_suited_training(algo: str, agent: Agent, settings: Settings) -> None:
    if agent.needs_family and settings.family is None:
        raise UserError(f"{algo} learns from the experts of many tasks. Use `jaxrl regress`.")
    if settings.family is not None and not agent.needs_family:
        able = ", ".join(name for name, cls in AGENTS.items() if cls.needs_family)
        raise UserError(f"{algo} is no regressor from task parameters. These are: {able}.")
    if agent.needs_family and agent.needs_next_actions:
        raise UserError(f"{algo} sets needs_next_actions, but a family's rows have none. Unset it.")
    if agent.needs_dataset and settings.prefill_share and settings.prefill is None:
        raise UserError(
            f"{algo} takes {settings.prefill_share:.0%} of each batch from a dataset, by its "
            "prefill_share. Give one as --prefill."
        )
    if agent.needs_dataset and not (settings.dataset or settings.prefill or settings.init_from):
        raise UserError(
            f"{algo} learns from a dataset. Give one to train_offline.py as --dataset, or go "
            "on online with --init_from or --prefill."
        )
    require_sensible_replay(settings)
    normalizers.require_suited(algo, agent, settings)
    if agent.replay_window_steps():
        _require_suited_window(algo, agent, settings)
    if settings.n_step > 1 and "discount" not in agent.as_dict():
        raise UserError(f"{algo} has no discount, and so no use for n_step. Leave it out.")
    if settings.n_step > 1 and agent.shape_rewards(np.zeros(())) != 0:
        raise UserError(
            f"{algo} adds a constant to each reward, which n_step would count once. Leave n_step "
            "out, or set the constant (reward_bias or reward_bonus) to 0 and add it in the data."
        )


def _require_suited_window(algo: str, agent: Agent, settings: Settings) -> None:
    if settings.n_step > 1:
        raise UserError(
            f"{algo} gets the steps after each row and makes its own returns, so --n_step does not "
            f"apply. Leave it out.{' Set --config.horizon.' if hasattr(agent, 'horizon') else ''}"
        )
    if agent.needs_next_actions:
        raise UserError(f"{algo} sets needs_next_actions, but its window has those. Unset it.")
    if agent.needs_family:
        raise UserError(
            f"{algo} has replay_window_steps, but a family's rows have no window. Return 0."
        )


def require_rewards(algo: str, agent: Agent, data: Data | None) -> None:
    """Refuses data without rewards, unless the agent needs none."""
    if agent.needs_rewards and data and data.without_rewards:
        able = ", ".join(name for name, cls in AGENTS.items() if not cls.needs_rewards)
        raise UserError(
            f"{algo} needs rewards, but {data.without_rewards} has none. Behaviour cloning (BC) "
            f"needs none: {able}. If the rewards have another name, give it as "
            "--columns \"{'rewards': 'name'}\"."
        )


def in_agents_form(batch: Any, agent: Agent) -> Any:
    """Gives consecutive transitions the next actions or the window that the agent asks for."""
    if steps := agent.replay_window_steps():
        return with_window(batch, steps)
    return with_next_actions(batch) if agent.needs_next_actions else batch


def example_batch(regime: Regime, settings: Settings, data: Data | None, agent: Agent) -> Any:
    """Returns zeros in the shapes of the agent's batches. Refuses a sampler that does not work."""
    size = regime.batch_size
    batch = data.example_batch(size) if data else regime.spec.blank_batch(size)
    batch = in_agents_form(batch, agent)
    has_weights = regime.sampler.needs_feedback
    if settings.sampler is not None:
        dataset_rows = data.description["transitions"] if data else None
        has_weights |= trial_draw(regime.sampler, settings, dataset_rows).weights is not None
    return with_weights(batch, batch.rewards) if has_weights else batch


def require_working_parts(agent: Agent, regime: Regime, batch: Any) -> None:
    """Traces an update with the chosen networks and optimiser. Skipped if all are defaults."""
    _require_scalable_rewards(agent, regime)
    values, defaults = agent.as_dict(), {x.name: x.default for x in dataclasses.fields(agent)}
    parts = {x.name: values[x.name] for x in dataclasses.fields(agent) if x.type is Choice}
    networks = [x for name, x in parts.items() if name.endswith("_network")]
    is_idle = networks and all(isinstance(x, dict) and "hidden_dims" in x for x in networks)
    if is_idle and values.get("hidden_dims") != defaults.get("hidden_dims"):
        raise UserError("hidden_dims has no effect, since each network has its own. Set those.")
    chosen = [name for name, x in parts.items() if x != defaults[name]]
    if not chosen and weights_in(batch) is None:
        return
    try:
        run = learner_shapes(agent, {}, regime.spec)
        updates.traced_update.eval_shape(run, batch, np.int32(0), regime)
        jax.eval_shape(agent.act, run.state, regime.spec.blank_transition().observations)
    except UserError:
        raise
    except Exception as error:
        names, problem = " and ".join(chosen or ["sampler"]), describe(error).splitlines()[0]
        raise UserError(f"The agent fails with this {names}: {problem}") from error


def _require_scalable_rewards(agent: Agent, regime: Regime) -> None:
    """Refuses to scale relabelled rewards by statistics of real ones that may all be 0."""
    goals: Any = regime.hindsight and regime.hindsight.task
    if goals and goals.pays_only_near_goal and normalizers.reward_kind(agent):
        raise UserError(
            "reward_normalizer scales rewards by those of real steps, which are 0 until a goal is "
            "reached, so hindsight's would be far too large. Set --config.reward_normalizer=None."
        )


def require_same_kind_of_action(algo: str, agent: Agent, spec: Spec, source: str) -> None:
    if agent.discrete == spec.is_discrete:
        return
    kinds = {False: "continuous actions (a Box with finite bounds)", True: "discrete actions"}
    others = {name: cls for name, cls in AGENTS.items() if not cls.needs_family}
    if not (spec.frames and spec.frames.images):
        others = {name: cls for name, cls in others.items() if not cls.needs_pixels}
    able = ", ".join(name for name, cls in others.items() if cls.discrete == spec.is_discrete)
    raise UserError(
        f"{algo} needs {kinds[agent.discrete]}, but {source} has {kinds[spec.is_discrete]}. "
        f"These agents can use those: {able}."
    )
