"""What one run does on the device at each step: remember, learn, and choose the next actions.

Steps count from 1, and `step` is always the one whose transitions have just been observed. A step
has a transition from each of the run's environments.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents import Agent
from jaxrl.agents.losses import TD_ERRORS
from jaxrl.buffers import n_step, prioritized, uniform
from jaxrl.buffers.by_task import TaskRows
from jaxrl.errors import UserError
from jaxrl.networks import State, best_action
from jaxrl.plasticity.base import Memory, Regularizer, regularized
from jaxrl.plasticity.listening import sown_metrics
from jaxrl.streams import Stream, named_key, stream_key
from jaxrl.training import tally
from jaxrl.training.regime import Regime
from jaxrl.types import Array, Batch, Metrics, Spec, WeightedBatch

SMALLEST_ERROR = 1e-6  # so that every row can still be drawn
Changing = dict[str, Any]


class Learner(NamedTuple):
    """All that one run keeps on the device. Offline, the last three are None."""

    agent: Agent
    seed: Array
    state: State
    regularizers: Mapping[str, Regularizer]
    memories: Mapping[str, Memory]  # theirs
    buffer: Any = None  # a Batch
    priorities: Any = None  # of its rows, if it has any
    tally: Any = None

    @property
    def changing(self) -> Changing:
        """The fields that an update changes. A loop that carried the buffer too might copy it."""
        return {"state": self.state, "memories": self.memories, "priorities": self.priorities}


def fresh_state(agent: Agent, seed: Array, step: Array, spec: Spec) -> State:
    """The initial networks at step 0, and different ones for a reset at any other step."""
    return agent.init(stream_key(seed, Stream.WEIGHTS, step), spec)


def remember(learner: Learner, transitions: Batch, step: Array, regime: Regime) -> Learner:
    """Stores the step's `(envs, ...)` transitions."""
    first, priorities = (step - 1) * regime.num_envs, learner.priorities
    if priorities is not None:
        rows = (first + jnp.arange(regime.num_envs)) % uniform.capacity_of(learner.buffer)
        priorities = prioritized.insert(priorities, rows)
    return learner._replace(
        buffer=uniform.insert(learner.buffer, transitions, first),
        priorities=priorities,
        tally=tally.add(learner.tally, transitions, regime.spec.is_discrete),
    )


def end_step(learner: Learner, step: Array) -> Learner:
    return learner._replace(state=learner.agent.after_step(learner.state, step))


def agent_update(
    learner: Learner, batch: Any, number: Array, regime: Regime
) -> tuple[State, Metrics]:
    """The agent's own update, with any penalties. `number` others came before it."""
    agent, key = learner.agent, stream_key(learner.seed, Stream.UPDATE, number)

    def update(state: State) -> tuple[State, Metrics]:
        return agent.update(state, batch, key, number)

    with regime.matmul_precision():
        return regularized(update, agent, learner.state, learner.regularizers, learner.memories)


def update_on(
    learner: Learner, batch: Any, number: Array, regime: Regime
) -> tuple[Learner, Metrics]:
    """That, and then each regularizer's turn."""
    state, metrics = agent_update(learner, batch, number, regime)
    if isinstance(batch, WeightedBatch) and TD_ERRORS not in metrics:
        raise UserError(
            f"{type(learner.agent).__name__} gives no TD errors for --prioritized. Its critic's "
            "loss must be reduced with jaxrl.agents.mean_over_rows, and return its metrics."
        )
    memories, key = dict(learner.memories), stream_key(learner.seed, Stream.REGULARIZERS, number)
    for name, regularizer in learner.regularizers.items():
        context = regularizer.context(learner.agent, state, named_key(key, name), batch)
        state, memories[name] = regularizer.after_update(state, memories[name], context)
    return learner._replace(state=state, memories=memories), metrics


traced_update = jax.jit(update_on, static_argnames="regime")  # for checks, which only trace it


def _draw_and_update(
    learner: Learner, number: Array, steps: Array, regime: Regime, dataset: Any
) -> tuple[Learner, Metrics]:
    key, size = stream_key(learner.seed, Stream.REPLAY, number), regime.batch_size
    if (how := regime.prioritization) is None:
        return update_on(
            learner, sample(learner, key, steps, size, regime, dataset), number, regime
        )
    progress = jnp.minimum((number - regime.earlier_updates) / how.importance_updates, 1)
    exponent = how.importance_exponent + (1 - how.importance_exponent) * progress
    rows, weights = prioritized.sample(learner.priorities, key, size, exponent)
    take = _taker(learner, regime, steps * regime.num_envs, regime.num_envs)
    batch = WeightedBatch(*regime.spec.normalize_batch(take(learner.buffer, rows)), weights)
    learner, metrics = update_on(learner, batch, number, regime)
    values = (metrics.pop(TD_ERRORS) + SMALLEST_ERROR) ** how.exponent
    return learner._replace(
        priorities=prioritized.update(learner.priorities, rows, values)
    ), metrics


def updater(
    learner: Learner, steps: Array, regime: Regime, dataset: Any
) -> tuple[Callable[[Array, Changing], tuple[Changing, Metrics]], Metrics]:
    """`update(number, changing)`, which draws a batch of its own, and zeros like its metrics."""

    @jax.jit  # so that it is traced once, although its shapes are asked for first
    def update(number: Array, changing: Changing) -> tuple[Changing, Metrics]:
        before = learner._replace(**changing)
        updated, metrics = _draw_and_update(before, number, steps, regime, dataset)
        return updated.changing, metrics

    shapes = update.eval_shape(jnp.int32(0), learner.changing)[1]
    return update, jax.tree.map(jnp.zeros_like, shapes)


def learn(
    learner: Learner, step: Array, stored: Array, regime: Regime, dataset: Any = None
) -> tuple[Learner, Metrics]:
    """Makes the step's updates, once `stored` steps were. The metrics are the last one's."""
    update, blank = updater(learner, stored, regime, dataset)
    # Traced bounds keep XLA from unrolling a single update, after which it copies the weights.
    first, stop = (jnp.int32(regime.updates_before(x)) for x in (step, step + 1))
    changed, metrics = jax.lax.fori_loop(
        first, stop, lambda number, carry: update(number, carry[0]), (learner.changing, blank)
    )
    return learner._replace(**changed), metrics


def next_actions(learner: Learner, observations: Array, step: Array, regime: Regime) -> Array:
    """Those `(envs, action_dim)` for step `step + 1`: uniform in the warm-up, then the agent's.

    Networks that were trained before act from the start.
    """

    def uniform_actions() -> Array:
        key = stream_key(learner.seed, Stream.WARM_UP, step)
        shape = (regime.num_envs, regime.spec.action_dim)
        actions = jax.random.uniform(key, shape, minval=-1, maxval=1)
        return best_action(actions) if regime.spec.is_discrete else actions

    warming_up = not regime.earlier_updates and step + 1 < regime.first_update_step
    return jax.lax.cond(
        warming_up, uniform_actions, lambda: policy_actions(learner, observations, step, regime)
    )


def policy_actions(learner: Learner, observations: Array, step: Array, regime: Regime) -> Array:
    """`next_actions`, for a caller who knows that the warm-up is over."""

    def explore(observation: Array, key: Array, env: Array) -> Array:
        agent = learner.agent.exploring_at(step + 1, env, regime.num_envs)
        return agent.explore(learner.state, regime.spec.normalize(observation), key)

    key, envs = stream_key(learner.seed, Stream.EXPLORATION, step), regime.num_envs
    if envs == 1:
        return explore(observations[0], key, 0)[None]
    return jax.vmap(explore)(observations, jax.random.split(key, envs), jnp.arange(envs))


def is_healthy(actions: Array, metrics: Metrics) -> Array:
    """Whether the actions and the losses are all finite."""
    losses = [value for name, value in metrics.items() if name.endswith("loss")]
    return jnp.isfinite(jnp.concatenate([jnp.ravel(x) for x in (actions, *losses)])).all()


def measure(learner: Learner, step: Array, regime: Regime, dataset: Any) -> Metrics:
    """`measure_on` a batch of training data, and the regularizers' own measurements."""
    key = stream_key(learner.seed, Stream.REPLAY, regime.updates_before(step + 1) - 1)
    batch = sample(learner, key, step, regime.batch_size, regime, dataset)
    metrics = measure_on(learner.agent, learner.state, batch)
    for name, regularizer in learner.regularizers.items():
        context = regularizer.context(learner.agent, learner.state, named_key(key, name), batch)
        own = regularizer.measure(learner.state, learner.memories[name], context)
        metrics |= {f"{name}/{metric}": x for metric, x in own.items()}
    return metrics


def measure_on(agent: Agent, state: State, batch: Batch) -> Metrics:
    """Each net's weight norm, what its modules sow into "metrics", and the agent's measurements."""
    norms = {f"{name}_pnorm": optax.tree.norm(net.params) for name, net in state.items()}
    sown = sown_metrics(agent, state, batch.observations, batch.actions)
    return norms | sown | agent.measure(state, batch)


def sample(
    learner: Learner, key: Array, steps: Array, size: int, regime: Regime, dataset: Any
) -> Any:
    """`(size, ...)` uniformly drawn rows as the agent sees them, once `steps` were stored."""
    inserted = steps * regime.num_envs
    from_buffer = _taker(learner, regime, inserted, regime.num_envs)
    batch: Any
    if dataset is None:
        batch = uniform.sample(learner.buffer, inserted, key, size, from_buffer)
    elif isinstance(dataset, TaskRows):
        batch = dataset.sample(key, size)
    else:
        from_dataset = _taker(learner, regime, rows := uniform.capacity_of(dataset), stride=1)
        if learner.buffer is None:
            batch = uniform.sample(dataset, rows, key, size, from_dataset)
        else:
            takers = (from_dataset, from_buffer)
            batch = uniform.sample_together(dataset, learner.buffer, inserted, key, size, takers)
    return regime.spec.normalize_batch(batch)


def _taker(learner: Learner, regime: Regime, inserted: Array, stride: int) -> uniform.Take:
    if regime.n_step == 1:
        return uniform.take
    discount = learner.agent.as_dict()["discount"]
    return functools.partial(
        n_step.take, inserted=inserted, steps=regime.n_step, stride=stride, discount=discount
    )
