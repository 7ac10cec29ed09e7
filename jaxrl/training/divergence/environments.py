"""Finds the call of a JAX environment that gave an observation or a reward that is not finite."""

from typing import NamedTuple

import jax
import numpy as np

from jaxrl.envs.jax_task import JaxTask
from jaxrl.streams import Stream
from jaxrl.training import run_axis
from jaxrl.training.divergence.scenes import Scene
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.steppers import jax_env
from jaxrl.training.steppers.jax_env import Rollout
from jaxrl.types import Array


def _interact(rollout: Rollout, actions: Array, seed: Array, **shared: Array) -> Rollout:
    return jax_env.interact(rollout, actions, seed, **shared)[0]


_interact_all = run_axis.over_runs(_interact, static=["task", "regime"])


class Episodes(NamedTuple):
    """A copy of a stack's episodes in a JAX environment, as they were after `step`."""

    task: JaxTask
    rollouts: Rollout
    step: int

    def after(self, actions: Array, seeds: Array, regime: Regime) -> "Episodes":
        """Takes one step with the `(width, envs, action_dim)` actions that training took."""
        shared = {"step": np.int32(self.step + 1), "task": self.task, "regime": regime}
        rollouts = _interact_all(self.rollouts, actions, seeds, **shared)
        return Episodes(self.task, rollouts, self.step + 1)

    def scene(self, slot: int, run: Learner, actions: Array | None) -> Scene:
        """Returns the slot's next step, or without `actions`, the reset that began its episodes."""
        rollout: Rollout = run_axis.take(self.rollouts, slot)
        if actions is None:
            keys = jax_env.env_keys(run.seed, Stream.TRAINING_EPISODES, rollout.index)
            return Scene("reset", run, {"keys": np.asarray(jax.random.key_data(keys))})
        keys = jax_env.env_keys(run.seed, Stream.DYNAMICS, np.full(len(actions), self.step + 1))
        inputs = {"episode": rollout.episode, "actions": actions}
        return Scene("step", run, inputs | {"keys": np.asarray(jax.random.key_data(keys))})
