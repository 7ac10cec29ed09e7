"""An experiment's environment and data, made ready for training."""

import dataclasses
import json
from typing import NamedTuple

from jaxrl.agents import Agent
from jaxrl.config.settings import Settings
from jaxrl.envs import EnvMaker, env_maker, goal_trial
from jaxrl.envs.watchdog import refusing_a_hang
from jaxrl.errors import UserError
from jaxrl.jobs.data import Data, read_source
from jaxrl.launch.masking import wants_mask
from jaxrl.launch.suitability import require_same_kind_of_action
from jaxrl.regression.data import FamilyData
from jaxrl.types import Spec

_INPUTS = (
    *("env_name", "env_kwargs", "action_repeat", "max_episode_steps", "prefill", "dataset"),
    *("n_trajectories", "data_seed", "validation_fraction", "validation_dataset"),
    *("normalize_observations", "family", "inputs", "test_fraction", "eval_env_kwargs"),
    *("columns", "layout", "dataset_env", "hindsight", "goal_outcome", "goal_ends_episode"),
)


class Inputs(NamedTuple):
    make_env: EnvMaker | None
    spec: Spec
    data: Data | None
    is_on_host: bool = False  # whether the environment runs on the host, and not in JAX
    time_limit: int | None = None  # of its episodes, if that is known
    env_caveats: tuple[str, ...] = ()  # what trying the environment out has found


def inputs_of(settings: Settings) -> str:
    """Returns text that is equal for settings that have the same environment and data."""
    return json.dumps([getattr(settings, name) for name in _INPUTS], sort_keys=True)


def prepare_inputs(algo: str, agent: Agent, settings: Settings) -> Inputs:
    """Tries the environment and reads the data. Refuses actions that do not suit the agent."""
    if settings.family is not None:
        family = FamilyData.read(settings)
        return Inputs(None, family.spec, family)
    make_env, spec, time_limit, is_on_host = None, None, settings.max_episode_steps, False
    caveats: list[str] = []
    if settings.env_name is not None:
        make_env = env_maker(
            settings.env_name,
            settings.env_kwargs,
            settings.action_repeat,
            settings.max_episode_steps,
        )
        with refusing_a_hang(settings.env_name, settings.env_timeout):
            if wants_mask(agent, settings):
                make_env = make_env.with_any_mask()
            spec, time_limit, is_on_host = make_env.try_out(caveats.append)
            if settings.hindsight:
                make_env = make_env.with_goals(settings.goal_outcome, settings.goal_ends_episode)
        require_same_kind_of_action(algo, agent, spec, settings.env_name)
        changes = settings.eval_env_kwargs
        if changes and make_env.changed(changes).try_out(caveats.append).spec != spec:
            raise UserError("eval_env_kwargs must leave the observations and actions as they are.")
    data = None
    if source := read_source(settings, time_limit):
        if spec is None and source.spec:
            require_same_kind_of_action(algo, agent, source.spec, source.name)
        data = Data.prepare(source, settings, spec, agent.discrete, time_limit)
        spec = data.spec
        if make_env and make_env.goals and data.training:
            rows = data.training.on_host()
            goals = goal_trial.for_dataset(make_env.goals, rows, source.name, source.has_rewards)
            make_env = dataclasses.replace(make_env, goals=goals)
    if make_env and make_env.goals:
        caveats.append(f"Hindsight pays as the environment was found to: {make_env.goals.rule}.")
    assert spec is not None  # training is online, with an environment, or has a dataset
    return Inputs(make_env, spec, data, is_on_host, time_limit, tuple(dict.fromkeys(caveats)))
