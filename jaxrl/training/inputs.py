"""An experiment's environment and data, made ready and checked against its agent."""

import dataclasses
import json
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.agents import AGENTS, Agent
from jaxrl.envs import EnvMaker, env_maker
from jaxrl.errors import UserError, describe
from jaxrl.fields import Choice
from jaxrl.settings import Settings
from jaxrl.training import learner
from jaxrl.training.data import Data, read_source
from jaxrl.training.fresh import learner_shapes
from jaxrl.training.recipe import Recipe
from jaxrl.training.regression.data import FamilyData
from jaxrl.types import Batch, Spec, WeightedBatch

_INPUTS = (
    *("env_name", "env_kwargs", "action_repeat", "max_episode_steps", "prefill", "dataset"),
    *("n_trajectories", "data_seed", "validation_fraction", "validation_dataset"),
    *("normalize_observations", "family", "inputs", "test_fraction", "eval_env_kwargs"),
)


class Inputs(NamedTuple):
    make_env: EnvMaker | None
    spec: Spec
    data: Data | None
    is_on_host: bool = False  # the environment


def inputs_of(settings: Settings) -> str:
    """Experiments for which this is equal have the same `Inputs`."""
    return json.dumps([getattr(settings, name) for name in _INPUTS], sort_keys=True)


def prepare_inputs(algo: str, agent: Agent, settings: Settings) -> Inputs:
    if settings.family is not None:
        family = FamilyData.read(settings)
        return Inputs(None, family.spec, family)
    make_env, spec, time_limit, is_on_host = None, None, settings.max_episode_steps, False
    if settings.env_name is not None:
        make_env = env_maker(
            settings.env_name,
            settings.env_kwargs,
            settings.action_repeat,
            settings.max_episode_steps,
        )
        spec, time_limit, is_on_host = make_env.try_out()
        _require_same_kind_of_action(algo, agent, spec, settings.env_name)
        changes = settings.eval_env_kwargs
        if changes and make_env.changed(changes).try_out().spec != spec:
            raise UserError("eval_env_kwargs must leave the observations and actions as they are.")
    data = None
    if source := read_source(settings, time_limit):
        if spec is None and source.spec:
            _require_same_kind_of_action(algo, agent, source.spec, source.name)
        data = Data.prepare(source, settings, spec, agent.discrete, time_limit)
        spec = data.spec
    assert spec is not None  # training is online, with an environment, or has a dataset
    return Inputs(make_env, spec, data, is_on_host)


def require_suited_training(algo: str, agent: Agent, settings: Settings) -> None:
    if agent.needs_family and settings.family is None:
        raise UserError(f"{algo} learns from the experts of many tasks. Use `jaxrl regress`.")
    if settings.family is not None and not agent.needs_family:
        able = ", ".join(name for name, cls in AGENTS.items() if cls.needs_family)
        raise UserError(f"{algo} is no regressor from task parameters. These are: {able}.")
    if agent.needs_dataset and not (settings.dataset or settings.prefill or settings.init_from):
        raise UserError(
            f"{algo} learns from a dataset. Give one to train_offline.py as --dataset, or go "
            "on online with --init_from or --prefill."
        )
    if settings.n_step > 1 and "discount" not in agent.as_dict():
        raise UserError(f"{algo} has no discount, and so no use for n_step. Leave it out.")
    if settings.n_step > 1 and agent.shaped(np.zeros(())) != 0:
        raise UserError(f"{algo} adds a constant to each reward, which n_step would count once.")


def example_batch(recipe: Recipe, data: Data | None) -> Any:
    """It has the shapes of the batches that the agent will get."""
    batch = Batch(
        *(np.zeros((recipe.batch_size, *x.shape), x.dtype) for x in recipe.spec.blank_transition())
    )
    if recipe.prioritization:
        return WeightedBatch(*batch, weights=batch.rewards)
    return (data and data.example(recipe.batch_size)) or batch


def require_working_parts(agent: Agent, recipe: Recipe, batch: Any) -> None:
    """Traces an update, unless all is as it is by default, since that takes a second."""
    values, defaults = agent.as_dict(), {x.name: x.default for x in dataclasses.fields(agent)}
    parts = {x.name: values[x.name] for x in dataclasses.fields(agent) if x.type is Choice}
    networks = [x for name, x in parts.items() if name.endswith("_network")]
    is_idle = networks and all(isinstance(x, dict) and "hidden_dims" in x for x in networks)
    if is_idle and values.get("hidden_dims") != defaults.get("hidden_dims"):
        raise UserError("hidden_dims has no effect, since each network has its own. Set those.")
    chosen = [name for name, x in parts.items() if x != defaults[name]]
    if not (chosen or recipe.prioritization):
        return
    try:
        run = learner_shapes(agent, {}, recipe.spec)
        learner.traced_update.eval_shape(run, batch, np.int32(0), recipe)
        jax.eval_shape(agent.act, run.state, recipe.spec.blank_transition().observations)
    except UserError:
        raise
    except Exception as error:
        names, problem = " and ".join(chosen or ["prioritized"]), describe(error).splitlines()[0]
        raise UserError(f"The agent fails with this {names}: {problem}") from error


def _require_same_kind_of_action(algo: str, agent: Agent, spec: Spec, source: str) -> None:
    if agent.discrete == spec.is_discrete:
        return
    kinds = {False: "continuous actions (a Box with finite bounds)", True: "discrete actions"}
    others = {name: cls for name, cls in AGENTS.items() if not cls.needs_family}
    able = ", ".join(name for name, cls in others.items() if cls.discrete == spec.is_discrete)
    raise UserError(
        f"{algo} needs {kinds[agent.discrete]}, but {source} has {kinds[spec.is_discrete]}. "
        f"These agents can use those: {able}."
    )
