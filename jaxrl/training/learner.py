"""What one run does on the device at each step: remember, draw rows, and choose the next actions.

Steps count from 1, and `step` is always the one whose transitions have just been observed. A step
has a transition from each of the run's environments.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents import Agent
from jaxrl.buffers.base import Available, Draw
from jaxrl.buffers.rows import TaskRows, count_rows
from jaxrl.networks import State, best_action
from jaxrl.plasticity.base import Memory, Regularizer
from jaxrl.plasticity.listening import sown_metrics
from jaxrl.streams import Stream, named_key, stream_key
from jaxrl.training import tally
from jaxrl.training.regime import Regime
from jaxrl.types import Array, Batch, Metrics, Spec, WeightedBatch
from jaxrl.types.masks import legal_actions

Changing = dict[str, Any]


class Learner(NamedTuple):
    """Everything that one run keeps on the device. Offline, the last three fields are None."""

    agent: Agent
    seed: Array
    state: State
    regularizers: Mapping[str, Regularizer]
    memories: Mapping[str, Memory]  # of the regularizers, by name
    buffer: Any = None  # the rows of the regime's `Store`
    priorities: Any = None  # the memory of any `Sampler`; checkpoints store it under this name
    tally: Any = None

    @property
    def changing(self) -> Changing:
        """The fields that an update changes. A loop that carried the buffer too might copy it."""
        return {"state": self.state, "memories": self.memories, "priorities": self.priorities}


def fresh_state(agent: Agent, seed: Array, step: Array, spec: Spec) -> State:
    """Returns new networks: the initial ones at step 0, and others for a reset at a later step."""
    return agent.init(stream_key(seed, Stream.WEIGHTS, step), spec)


def remember(learner: Learner, transitions: Batch, step: Array, regime: Regime) -> Learner:
    """Stores the step's `(envs, ...)` transitions."""
    first = (step - 1) * regime.num_envs
    index = (first + jnp.arange(regime.num_envs)) % count_rows(learner.buffer)
    return learner._replace(
        buffer=regime.store().insert(learner.buffer, transitions, first),
        priorities=regime.sampler.inserted(learner.priorities, index),
        tally=tally.add(learner.tally, transitions, regime.spec.is_discrete),
    )


def end_step(learner: Learner, step: Array) -> Learner:
    """Runs the agent's `after_step` hook."""
    return learner._replace(state=learner.agent.after_step(learner.state, step))


def next_actions(learner: Learner, observations: Array, step: Array, regime: Regime) -> Array:
    """Returns the actions `(envs, action_dim)` for step `step + 1`.

    They are uniformly random until the first update, unless the networks were trained before.
    """

    def uniform_actions() -> Array:
        key = stream_key(learner.seed, Stream.WARM_UP, step)
        shape = (regime.num_envs, regime.spec.action_dim)
        actions = jax.random.uniform(key, shape, minval=-1, maxval=1)
        if regime.spec.has_action_mask:
            actions = jnp.where(legal_actions(observations, shape[1]), actions, -jnp.inf)
        return best_action(actions) if regime.spec.is_discrete else actions

    warming_up = not regime.earlier_updates and step + 1 < regime.first_update_step
    return jax.lax.cond(
        warming_up, uniform_actions, lambda: policy_actions(learner, observations, step, regime)
    )


def policy_actions(learner: Learner, observations: Array, step: Array, regime: Regime) -> Array:
    """Returns the agent's exploring actions `(envs, action_dim)` for step `step + 1`."""

    def explore(observation: Array, key: Array, env: Array) -> Array:
        agent = learner.agent.exploring_at(step + 1, env, regime.num_envs)
        return agent.explore(learner.state, regime.spec.normalize(observation), key)

    key, envs = stream_key(learner.seed, Stream.EXPLORATION, step), regime.num_envs
    if envs == 1:
        return explore(observations[0], key, 0)[None]
    return jax.vmap(explore)(observations, jax.random.split(key, envs), jnp.arange(envs))


def is_healthy(actions: Array, metrics: Metrics) -> Array:
    """Returns whether the actions and the losses are all finite."""
    losses = [value for name, value in metrics.items() if name.endswith("loss")]
    return jnp.isfinite(jnp.concatenate([jnp.ravel(x) for x in (actions, *losses)])).all()


def measure(learner: Learner, step: Array, regime: Regime, dataset: Any) -> Metrics:
    """Returns the agent's and the regularizers' measurements on a batch of training data."""
    key = stream_key(learner.seed, Stream.REPLAY, regime.updates_before(step + 1) - 1)
    batch = sample(learner, key, step, regime.batch_size, regime, dataset)
    metrics = measure_on(learner.agent, learner.state, batch)
    for name, regularizer in learner.regularizers.items():
        context = regularizer.context(learner.agent, learner.state, named_key(key, name), batch)
        own = regularizer.measure(learner.state, learner.memories[name], context)
        metrics |= {f"{name}/{metric}": x for metric, x in own.items()}
    return metrics


def measure_on(agent: Agent, state: State, batch: Batch) -> Metrics:
    """Returns each net's weight norm, what its modules sow, and the agent's own measurements."""
    norms = {f"{name}_pnorm": optax.tree.norm(net.params) for name, net in state.items()}
    sown = sown_metrics(agent, state, batch.observations, batch.actions)
    return norms | sown | agent.measure(state, batch)


def sample(
    learner: Learner, key: Array, steps: Array, size: int, regime: Regime, dataset: Any
) -> Any:
    """Returns a batch `(size, ...)` to take measurements on, after `steps` steps were stored."""
    available = rows_available(learner, steps, regime, dataset)
    draw = regime.sampler.for_measuring().draw(learner.priorities, key, size, available, 0)
    return batch_of(learner, draw._replace(weights=None), steps, regime, dataset)


def rows_available(learner: Learner, steps: Array, regime: Regime, dataset: Any) -> Available:
    """Counts the rows that the run can draw from, after `steps` steps were stored."""
    if isinstance(dataset, TaskRows):
        return Available(dataset=dataset.counts)
    given = None if dataset is None else count_rows(dataset)
    if learner.buffer is None:
        return Available(dataset=given)
    inserted = steps * regime.num_envs
    return Available(jnp.minimum(inserted, count_rows(learner.buffer)), given, inserted)


def batch_of(learner: Learner, draw: Draw, steps: Array, regime: Regime, dataset: Any) -> Any:
    """Returns the drawn rows as the agent sees them, after `steps` steps were stored."""

    def from_buffer() -> Batch:
        inserted = steps * regime.num_envs
        return regime.store().take(learner.buffer, draw.buffer, inserted, learner.agent)

    def from_dataset() -> Batch:
        rows = dataset.rows if isinstance(dataset, TaskRows) else dataset
        return regime.store(stride=1).take(rows, draw.dataset, count_rows(rows), learner.agent)

    if draw.from_dataset is None:
        batch = from_dataset() if draw.buffer is None else from_buffer()
    else:
        choose = functools.partial(jax.vmap(jnp.where), draw.from_dataset)
        batch = jax.tree.map(choose, from_dataset(), from_buffer())
    batch = regime.spec.normalize_batch(batch)
    return batch if draw.weights is None else WeightedBatch._make([*batch, draw.weights])
