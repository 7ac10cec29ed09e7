"""What one run does on the device at each step: remember, and choose the next actions.

Steps count from 1, and `step` is always the one whose transitions have just been observed. A step
has a transition from each of the run's environments.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.agents import Agent
from jaxrl.buffers.rows import count_rows
from jaxrl.networks import State, best_action
from jaxrl.plasticity.base import Memory, Regularizer
from jaxrl.streams import Stream, stream_key
from jaxrl.training import normalizers, tally
from jaxrl.training.frame_store import NumberedStep
from jaxrl.training.normalizers import Normalizers
from jaxrl.training.regime import Regime
from jaxrl.types import Array, Batch, Metrics, Spec
from jaxrl.types.masks import legal_actions

Changing = dict[str, Any]


class Learner(NamedTuple):
    """Everything that one run keeps on the device. Offline, it has no buffer and no tally."""

    agent: Agent
    seed: Array
    state: State
    regularizers: Mapping[str, Regularizer]
    memories: Mapping[str, Memory]  # of the regularizers, by name
    schedules: Any = None  # a `Table`, if any of the agent's or the regularizers' floats has one
    buffer: Any = None  # the rows of the regime's store
    priorities: Any = None  # the memory of any `Sampler`; checkpoints store it under this name
    tally: Any = None
    normalizers: Normalizers = Normalizers()
    frames: Any = None  # the ring that the buffer's frame numbers refer to, if the spec has frames

    @property
    def changing(self) -> Changing:
        """The fields that an update changes. A loop that carried the buffer too might copy it."""
        return {"state": self.state, "memories": self.memories, "priorities": self.priorities}

    def without_replay(self) -> "Learner":
        """Returns the run without its buffer, and without the fields that describe that."""
        return self._replace(buffer=None, frames=None, priorities=None, tally=None)


def fresh_state(agent: Agent, seed: Array, step: Array, spec: Spec) -> State:
    """Returns new networks: the initial ones at step 0, and others for a reset at a later step."""
    return agent.init(stream_key(seed, Stream.WEIGHTS, step), spec)


def remember(
    learner: Learner, transitions: Batch | NumberedStep, step: Array, regime: Regime
) -> Learner:
    """Stores the step's `(envs, ...)` transitions, and counts them in the run's statistics."""
    if isinstance(transitions, NumberedStep):
        transitions, numbers, frames = transitions
        learner = learner._replace(frames=learner.frames.write(numbers, frames))
    first = (step - 1) * regime.num_envs
    first_kept = (regime.kept_steps(step) - 1) * regime.num_envs if regime.clears_buffer else first
    index = (first_kept + jnp.arange(regime.num_envs)) % count_rows(learner.buffer)
    return learner._replace(
        buffer=regime.store().insert(learner.buffer, transitions, first),
        priorities=regime.sampler.inserted(learner.priorities, index),
        tally=tally.add(learner.tally, transitions, regime.spec.is_discrete),
        normalizers=normalizers.after_step(learner.normalizers, learner.agent, transitions),
    )


def end_step(learner: Learner, step: Array) -> Learner:
    """Runs the agent's `after_step` hook."""
    return learner._replace(state=learner.agent.after_step(learner.state, step))


def next_actions(learner: Learner, observations: Array, step: Array, regime: Regime) -> Array:
    """Returns the actions `(envs, action_dim)` for step `step + 1`.

    They are uniformly random in a warm-up, as `Regime.acts_at_random` says.
    """

    def uniform_actions() -> Array:
        key = stream_key(learner.seed, Stream.WARM_UP, step)
        shape = (regime.num_envs, regime.spec.action_dim)
        actions = jax.random.uniform(key, shape, minval=-1, maxval=1)
        if regime.spec.has_action_mask:
            actions = jnp.where(legal_actions(observations, shape[1]), actions, -jnp.inf)
        return best_action(actions) if regime.spec.is_discrete else actions

    warming_up = regime.acts_at_random(step + 1)
    return jax.lax.cond(
        warming_up, uniform_actions, lambda: policy_actions(learner, observations, step, regime)
    )


def policy_actions(learner: Learner, observations: Array, step: Array, regime: Regime) -> Array:
    """Returns the agent's exploring actions `(envs, action_dim)` for step `step + 1`."""

    def explore(observation: Array, key: Array, env: Array) -> Array:
        agent = learner.agent.exploring_at(step + 1, env, regime.num_envs)
        seen = normalizers.normalize(learner.normalizers, regime.spec, observation)
        return agent.explore(learner.state, seen, key)

    holds_key = stream_key(learner.seed, Stream.HELD_NOISE, 0)
    noise_step = learner.agent.step_of_held_noise(holds_key, step)
    key, envs = stream_key(learner.seed, Stream.EXPLORATION, noise_step), regime.num_envs
    if envs == 1:
        return explore(observations[0], key, 0)[None]
    return jax.vmap(explore)(observations, jax.random.split(key, envs), jnp.arange(envs))


def losses_in(metrics: Metrics) -> list[Array]:
    """Returns the metrics that stop a run if they are not finite."""
    return [value for name, value in metrics.items() if name.endswith("loss")]


def is_healthy(actions: Array, metrics: Metrics) -> Array:
    """Returns whether the actions and the losses are all finite."""
    values = (actions, *losses_in(metrics))
    return jnp.isfinite(jnp.concatenate([jnp.ravel(x) for x in values])).all()
