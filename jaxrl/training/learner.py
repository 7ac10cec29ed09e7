"""What one run does on the device at each step: remember, learn, and choose the next action.

Steps count from 1, and `step` is always the one whose transition has just been observed.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents import Agent
from jaxrl.buffers import uniform
from jaxrl.networks import State, best_action
from jaxrl.networks.precision import bfloat16_matmuls
from jaxrl.plasticity.base import Memory, Regularizer, regularized
from jaxrl.plasticity.listening import listen
from jaxrl.settings import Settings
from jaxrl.streams import Stream, named_key, stream_key
from jaxrl.types import Array, Batch, Metrics, Spec

Changing = dict[str, Any]


class Learner(NamedTuple):
    """All that one run keeps on the device."""

    agent: Agent
    seed: Array
    state: State
    buffer: Any  # a Batch; None in offline training
    regularizers: Mapping[str, Regularizer]
    memories: Mapping[str, Memory]  # theirs

    @property
    def changing(self) -> Changing:
        """The fields that an update changes. A loop that carried the buffer too might copy it."""
        return {"state": self.state, "memories": self.memories}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The settings that are compiled in."""

    spec: Spec
    batch_size: int
    updates_per_step: int
    first_update_step: int
    precision: str
    earlier_updates: int = 0  # made by the run whose networks these started from
    priming_updates: int = 0

    @classmethod
    def create(cls, spec: Spec, settings: Settings, earlier_updates: int = 0) -> Self:
        return cls(
            spec,
            settings.batch_size,
            settings.updates_per_step,
            settings.first_update_step,
            settings.precision,
            earlier_updates,
            settings.priming_updates,
        )

    def updates_before(self, step: Array) -> Array:
        steps = step - self.first_update_step
        own = (steps > 0) * (self.priming_updates + steps * self.updates_per_step)
        return self.earlier_updates + own

    def updates_by(self, step: int) -> int:
        """Those of this run alone, by the end of `step`."""
        return int(self.updates_before(step + 1) - self.earlier_updates)

    def matmul_precision(self) -> contextlib.AbstractContextManager[Any]:
        return bfloat16_matmuls() if self.precision == "bfloat16" else contextlib.nullcontext()


def fresh_state(agent: Agent, seed: Array, step: Array, spec: Spec) -> State:
    """The initial networks at step 0, and different ones for a reset at any other step."""
    return agent.init(stream_key(seed, Stream.WEIGHTS, step), spec)


def remember(learner: Learner, transition: Batch, step: Array) -> Learner:
    return learner._replace(buffer=uniform.insert(learner.buffer, transition, step - 1))


def agent_update(
    learner: Learner, batch: Batch, number: Array, recipe: Recipe
) -> tuple[State, Metrics]:
    """The agent's own update, with any penalties. `number` others came before it."""
    agent, key = learner.agent, stream_key(learner.seed, Stream.UPDATE, number)

    def update(state: State) -> tuple[State, Metrics]:
        return agent.update(state, batch, key, number)

    with recipe.matmul_precision():
        return regularized(update, agent, learner.state, learner.regularizers, learner.memories)


def update_on(
    learner: Learner, batch: Batch, number: Array, recipe: Recipe
) -> tuple[Learner, Metrics]:
    """That, and then each regularizer's turn."""
    state, metrics = agent_update(learner, batch, number, recipe)
    memories, key = dict(learner.memories), stream_key(learner.seed, Stream.REGULARIZERS, number)
    for name, regularizer in learner.regularizers.items():
        context = regularizer.context(learner.agent, state, named_key(key, name), batch)
        state, memories[name] = regularizer.after_update(state, memories[name], context)
    return learner._replace(state=state, memories=memories), metrics


def updater(
    learner: Learner, inserted: Array, recipe: Recipe, dataset: Batch | None
) -> tuple[Callable[[Array, Changing], tuple[Changing, Metrics]], Metrics]:
    """`update(number, changing)`, which draws a batch of its own, and zeros like its metrics."""

    @jax.jit  # so that it is traced once, although its shapes are asked for first
    def update(number: Array, changing: Changing) -> tuple[Changing, Metrics]:
        key = stream_key(learner.seed, Stream.REPLAY, number)
        batch = sample(learner, key, inserted, recipe.batch_size, recipe, dataset)
        updated, metrics = update_on(learner._replace(**changing), batch, number, recipe)
        return updated.changing, metrics

    shapes = update.eval_shape(jnp.int32(0), learner.changing)[1]
    return update, jax.tree.map(jnp.zeros_like, shapes)


def learn(
    learner: Learner, step: Array, inserted: Array, recipe: Recipe, dataset: Batch | None = None
) -> tuple[Learner, Metrics]:
    """Makes the step's updates. The metrics are the last one's."""
    update, blank = updater(learner, inserted, recipe, dataset)
    # Traced bounds keep XLA from unrolling a single update, after which it copies the weights.
    first, stop = (jnp.int32(recipe.updates_before(x)) for x in (step, step + 1))
    changed, metrics = jax.lax.fori_loop(
        first, stop, lambda number, carry: update(number, carry[0]), (learner.changing, blank)
    )
    return learner._replace(**changed), metrics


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
    """`measure_on` a batch of training data, and the regularizers' own measurements."""
    key = stream_key(learner.seed, Stream.REPLAY, recipe.updates_before(step + 1) - 1)
    batch = sample(learner, key, step, recipe.batch_size, recipe, dataset)
    metrics = measure_on(learner.agent, learner.state, batch)
    for name, regularizer in learner.regularizers.items():
        context = regularizer.context(learner.agent, learner.state, named_key(key, name), batch)
        own = regularizer.measure(learner.state, learner.memories[name], context)
        metrics |= {f"{name}/{metric}": x for metric, x in own.items()}
    return metrics


def measure_on(agent: Agent, state: State, batch: Batch) -> Metrics:
    """Each net's weight norm, what its modules sow into "metrics", and the agent's measurements."""
    norms = {f"{name}_pnorm": optax.tree.norm(net.params) for name, net in state.items()}
    sown = listen(agent, state, batch.observations, batch.actions).metrics
    return norms | sown | agent.measure(state, batch)


def sample(
    learner: Learner, key: Array, inserted: Array, size: int, recipe: Recipe, dataset: Batch | None
) -> Batch:
    """`(size, ...)` rows of training data, as the agent sees them."""
    if dataset is None:
        batch = uniform.sample(learner.buffer, inserted, key, size)
    elif learner.buffer is None:
        batch = uniform.sample(dataset, uniform.capacity_of(dataset), key, size)
    else:
        batch = uniform.sample_together(dataset, learner.buffer, inserted, key, size)
    return recipe.spec.normalize_batch(batch)
