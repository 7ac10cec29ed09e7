"""What one run does on the device at each step: remember, learn, and choose the next action.

Steps count from 1, and `step` is always the one whose transition has just been observed.
"""

import contextlib
import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents import Agent
from jaxrl.buffers import uniform
from jaxrl.networks import State
from jaxrl.networks.precision import bfloat16_matmuls
from jaxrl.settings import Settings
from jaxrl.streams import Stream, stream_key
from jaxrl.types import Array, Batch, Metrics, Spec


class Learner(NamedTuple):
    """All that one run keeps on the device."""

    agent: Agent
    seed: Array
    state: State
    buffer: Batch


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings that are compiled in."""

    spec: Spec
    batch_size: int
    updates_per_step: int
    first_update_step: int
    precision: str

    @classmethod
    def create(cls, spec: Spec, settings: Settings) -> Self:
        return cls(
            spec,
            settings.batch_size,
            settings.updates_per_step,
            settings.first_update_step,
            settings.precision,
        )

    def updates_before(self, step: Array) -> Array:
        return (step - self.first_update_step) * self.updates_per_step

    def matmul_precision(self) -> contextlib.AbstractContextManager[Any]:
        return bfloat16_matmuls() if self.precision == "bfloat16" else contextlib.nullcontext()


def fresh_state(agent: Agent, seed: Array, step: Array, spec: Spec) -> State:
    """The initial networks at step 0, and different ones for a reset at any other step."""
    return agent.init(stream_key(seed, Stream.WEIGHTS, step), spec)


def remember(learner: Learner, transition: Batch, step: Array) -> Learner:
    return learner._replace(buffer=uniform.insert(learner.buffer, transition, step - 1))


def learn(
    learner: Learner, step: Array, inserted: Array, recipe: Recipe
) -> tuple[Learner, Metrics]:
    """Makes the step's updates, each on a batch of its own. The metrics are the last one's."""

    @jax.jit  # so that it is traced once, although its shapes are asked for first
    def update(number: Array, state: State) -> tuple[State, Metrics]:
        batch = _batch(learner, number, inserted, recipe)
        key = stream_key(learner.seed, Stream.UPDATE, number)
        with recipe.matmul_precision():
            return learner.agent.update(state, batch, key, number)

    # Traced bounds keep XLA from unrolling a single update, after which it copies the weights.
    first, stop = (jnp.int32(recipe.updates_before(x)) for x in (step, step + 1))
    blank = jax.tree.map(jnp.zeros_like, update.eval_shape(first, learner.state)[1])
    state, metrics = jax.lax.fori_loop(
        first, stop, lambda number, carry: update(number, carry[0]), (learner.state, blank)
    )
    return learner._replace(state=state), metrics


def next_action(learner: Learner, observation: Array, step: Array, recipe: Recipe) -> Array:
    """The action `(action_dim,)` for step `step + 1`: uniform in the warm-up, then the agent's."""

    def uniform_action() -> Array:
        key = stream_key(learner.seed, Stream.WARM_UP, step)
        return jax.random.uniform(key, (recipe.spec.action_dim,), minval=-1, maxval=1)

    warming_up = step + 1 < recipe.first_update_step
    return jax.lax.cond(
        warming_up, uniform_action, lambda: policy_action(learner, observation, step)
    )


def policy_action(learner: Learner, observation: Array, step: Array) -> Array:
    """`next_action`, for a caller who knows that the warm-up is over."""
    key = stream_key(learner.seed, Stream.EXPLORATION, step)
    return learner.agent.explore(learner.state, observation, key)


def is_healthy(action: Array, metrics: Metrics) -> Array:
    """Whether the action and the losses are all finite."""
    losses = [value for name, value in metrics.items() if name.endswith("loss")]
    return jnp.isfinite(jnp.concatenate([jnp.ravel(x) for x in (action, *losses)])).all()


def measure(learner: Learner, step: Array, recipe: Recipe) -> Metrics:
    """`measure_on` a batch from the buffer."""
    batch = _batch(learner, recipe.updates_before(step + 1) - 1, step, recipe)
    return measure_on(learner.agent, learner.state, batch)


def measure_on(agent: Agent, state: State, batch: Batch) -> Metrics:
    """Each net's weight norm, and the agent's own measurements."""
    norms = {f"{name}_pnorm": optax.tree.norm(net.params) for name, net in state.items()}
    return norms | agent.measure(state, batch)


def _batch(learner: Learner, update_number: Array, inserted: Array, recipe: Recipe) -> Batch:
    key = stream_key(learner.seed, Stream.REPLAY, update_number)
    return uniform.sample(learner.buffer, inserted, key, recipe.batch_size)
