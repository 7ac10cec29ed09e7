"""Adapts gymnax and MuJoCo Playground to `JaxEnv`. Both libraries are optional extras."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.errors import unknown_name
from jaxrl.system.plugins import import_extra
from jaxrl.types import Array, Spec


class Gymnax:
    """A gymnax environment as a `JaxEnv`. `params` replace fields of its default parameters."""

    def __init__(self, name: str, **params: Any) -> None:
        import gymnax

        self._env, defaults = gymnax.make(name)
        self._params = defaults.replace(**params)
        actions = self._env.action_space(self._params)
        if isinstance(actions, gymnax.environments.spaces.Discrete):
            self.spec = Spec.discrete(_observation_dim(self.reset), int(actions.n))
        else:
            low = np.broadcast_to(actions.low, actions.shape)
            self.spec = Spec.create(_observation_dim(self.reset), low, np.asarray(actions.high))
        self.time_limit = int(self._params.max_steps_in_episode)

    def reset(self, key: Array) -> tuple[Any, Array]:
        observation, state = self._env.reset_env(key, self._params)
        return state, observation

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Array, Array, Array]:
        observation, state, reward, terminated, _ = self._env.step_env(
            key, state, action, self._params
        )
        return state, observation, reward, terminated


class Playground:
    """A MuJoCo Playground task as a `JaxEnv`. `overrides` replace keys of the task's config."""

    def __init__(self, name: str, **overrides: Any) -> None:
        from mujoco_playground import registry

        # The Warp backend shares contact arrays between environments, so seeds would interact.
        overrides = {"impl": "jax", **overrides}
        self._env = registry.load(name, config_overrides=overrides)
        bound = np.ones(self._env.action_size)  # every task acts in [-1, 1]
        self.spec = Spec.create(_observation_dim(self.reset), -bound, bound)
        config = {**registry.get_default_config(name), **overrides}
        self.time_limit = int(config["episode_length"])
        # Playground's training wrapper repeats actions, and its tasks do not.
        self.intended_action_repeat = int(config.get("action_repeat", 1))

    def reset(self, key: Array) -> tuple[Any, Array]:
        state = self._env.reset(key)
        return state, self._observation(state)

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Array, Array, Array]:
        # Playground's tasks write into these dicts, and the caller may still need the old state.
        state = state.replace(info=dict(state.info), metrics=dict(state.metrics))
        state = self._env.step(state, action)
        return state, self._observation(state), state.reward, state.done > 0

    @staticmethod
    def _observation(state: Any) -> Array:
        return state.obs["state"] if isinstance(state.obs, Mapping) else state.obs


def find(library: str, task: str) -> Callable[..., Any]:
    """Returns the factory for `gymnax/<task>` or `playground/<task>`."""
    module_name = "gymnax" if library == "gymnax" else "mujoco_playground"
    module = import_extra(module_name, f"{library}/{task}", package=library)
    tasks = module.registered_envs if library == "gymnax" else module.registry.ALL_ENVS
    if task not in tasks:
        raise unknown_name("environment", f"{library}/{task}", (f"{library}/{x}" for x in tasks))
    return functools.partial(Gymnax if library == "gymnax" else Playground, task)


def _observation_dim(reset: Callable[[Array], tuple[Any, Array]]) -> int:
    return math.prod(jax.eval_shape(lambda: reset(jax.random.key(0))[1]).shape)
