"""What one run does on the device at each step: remember, learn, and choose the next action.

Steps count from 1, and `step` is always the one whose transition has just been observed.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents import Agent
from jaxrl.buffers import uniform
from jaxrl.networks import State, best_action
from jaxrl.networks.precision import bfloat16_matmuls
from jaxrl.settings import Settings
from jaxrl.streams import Stream, stream_key
from jaxrl.types import Array, Batch, Metrics, Spec


class Learner(NamedTuple):
    """All that one run keeps on the device."""

    agent: Agent
    seed: Array
    state: State
    buffer: Any  # a Batch; None in offline training


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings that are compiled in."""

    spec: Spec
    batch_size: int
    updates_per_step: int
    first_update_step: int
    precision: str
    earlier_updates: int = 0  # made by the run whose networks these started from

    @classmethod
    def create(cls, spec: Spec, settings: Settings, earlier_updates: int = 0) -> Self:
        return cls(
            spec,
            settings.batch_size,
            settings.updates_per_step,
            settings.first_update_step,
            settings.precision,
            earlier_updates,
        )

    def updates_before(self, step: Array) -> Array:
        return self.earlier_updates + (step - self.first_update_step) * self.updates_per_step

    def matmul_precision(self) -> contextlib.AbstractContextManager[Any]:
        return bfloat16_matmuls() if self.precision == "bfloat16" else contextlib.nullcontext()


def fresh_state(agent: Agent, seed: Array, step: Array, spec: Spec) -> State:
    """The initial networks at step 0, and different ones for a reset at any other step."""
    return agent.init(stream_key(seed, Stream.WEIGHTS, step), spec)


def remember(learner: Learner, transition: Batch, step: Array) -> Learner:
    return learner._replace(buffer=uniform.insert(learner.buffer, transition, step - 1))


def updater(
    learner: Learner, inserted: Array, recipe: Recipe, dataset: Batch | None
) -> tuple[Callable[[Array, State], tuple[State, Metrics]], Metrics]:
    """`update(number, state)`, which draws a batch of its own, and zeros like its metrics."""

    @jax.jit  # so that it is traced once, although its shapes are asked for first
    def update(number: Array, state: State) -> tuple[State, Metrics]:
        batch = _batch(learner, number, inserted, recipe, dataset)
        key = stream_key(learner.seed, Stream.UPDATE, number)
        with recipe.matmul_precision():
            return learner.agent.update(state, batch, key, number)

    return update, jax.tree.map(jnp.zeros_like, update.eval_shape(jnp.int32(0), learner.state)[1])


def learn(
    learner: Learner, step: Array, inserted: Array, recipe: Recipe, dataset: Batch | None = None
) -> tuple[Learner, Metrics]:
    """Makes the step's updates. The metrics are the last one's."""
    update, blank = updater(learner, inserted, recipe, dataset)
    # Traced bounds keep XLA from unrolling a single update, after which it copies the weights.
    first, stop = (jnp.int32(recipe.updates_before(x)) for x in (step, step + 1))
    state, metrics = jax.lax.fori_loop(
        first, stop, lambda number, carry: update(number, carry[0]), (learner.state, blank)
    )
    return learner._replace(state=state), metrics


def next_action(learner: Learner, observation: Array, step: Array, recipe: Recipe) -> Array:
    """The action `(action_dim,)` for step `step + 1`: uniform in the warm-up, then the agent's.

    Networks that were trained before act from the start.
    """

    def uniform_action() -> Array:
        key = stream_key(learner.seed, Stream.WARM_UP, step)
        action = jax.random.uniform(key, (recipe.spec.action_dim,), minval=-1, maxval=1)
        return best_action(action) if recipe.spec.is_discrete else action

    warming_up = not recipe.earlier_updates and step + 1 < recipe.first_update_step
    return jax.lax.cond(
        warming_up, uniform_action, lambda: policy_action(learner, observation, step, recipe)
    )


def policy_action(learner: Learner, observation: Array, step: Array, recipe: Recipe) -> Array:
    """`next_action`, for a caller who knows that the warm-up is over."""
    key = stream_key(learner.seed, Stream.EXPLORATION, step)
    return learner.agent.explore(learner.state, recipe.spec.normalize(observation), key)


def is_healthy(action: Array, metrics: Metrics) -> Array:
    """Whether the action and the losses are all finite."""
    losses = [value for name, value in metrics.items() if name.endswith("loss")]
    return jnp.isfinite(jnp.concatenate([jnp.ravel(x) for x in (action, *losses)])).all()


def measure(learner: Learner, step: Array, recipe: Recipe, dataset: Batch | None) -> Metrics:
    """`measure_on` a batch of training data."""
    batch = _batch(learner, recipe.updates_before(step + 1) - 1, step, recipe, dataset)
    return measure_on(learner.agent, learner.state, batch)


def measure_on(agent: Agent, state: State, batch: Batch) -> Metrics:
    """Each net's weight norm, and the agent's own measurements."""
    norms = {f"{name}_pnorm": optax.tree.norm(net.params) for name, net in state.items()}
    return norms | agent.measure(state, batch)


def _batch(
    learner: Learner, update_number: Array, inserted: Array, recipe: Recipe, dataset: Batch | None
) -> Batch:
    key, size = stream_key(learner.seed, Stream.REPLAY, update_number), recipe.batch_size
    if dataset is None:
        batch = uniform.sample(learner.buffer, inserted, key, size)
    elif learner.buffer is None:
        batch = uniform.sample(dataset, uniform.capacity_of(dataset), key, size)
    else:
        batch = uniform.sample_together(dataset, learner.buffer, inserted, key, size)
    return recipe.spec.normalize_batch(batch)
