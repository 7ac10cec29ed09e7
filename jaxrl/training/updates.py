"""One run's updates, from drawing a batch to calling the agent.

`learn` makes all the updates that follow a step. For each, `Updater` draws a batch and passes it to
`update_on`, which calls the agent's `update` through `agent_update`. agents/sac.py has an example.

Updates are numbered from 0, and each one's random keys follow from its number.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.agents.losses import TD_ERRORS
from jaxrl.buffers.base import Draw
from jaxrl.errors import UserError
from jaxrl.networks import State
from jaxrl.networks.frozen_heads import shielded
from jaxrl.networks.gradient_norms import with_norms_only_if
from jaxrl.networks.net import reprojected
from jaxrl.plasticity.base import regularized
from jaxrl.streams import Stream, named_key, stream_key
from jaxrl.training.learner import Changing, Learner
from jaxrl.training.regime import Regime
from jaxrl.training.sampling import batch_of, rows_available
from jaxrl.training.scheduling import at_update
from jaxrl.types import Array, Metrics, weights_in

# The batches that one run gathers ahead of its updates take at most this much memory.
MOST_BYTES_AHEAD = 2**22


def learn(
    learner: Learner,
    step: Array,
    stored: Array,
    regime: Regime,
    dataset: Any = None,
    is_logged: Array = True,
) -> tuple[Learner, Metrics]:
    """Makes the updates that follow a step.

    Args:
        learner: One run.
        step: The step that the updates follow.
        stored: How many steps the buffer holds. With `--overlap` that is `step - 1`.
        regime: The settings that are compiled in.
        dataset: The rows of `--prefill`, if any.
        is_logged: Whether the metrics will be logged. If not, their gradient norms may be 0.

    Returns:
        The updated learner, and the last update's metrics.
    """
    updater, size = Updater(learner, stored, regime, dataset), _block_size(regime)
    first, stop = (jnp.int32(regime.updates_before(x)) for x in (step, step + 1))

    def one_update(carry: Any, numbered: tuple[Array, Any]) -> tuple[Any, None]:
        number, batch = numbered
        return updater.update_once(carry[0], number, is_logged & (number == stop - 1), batch), None

    def one_block(block: Array, carry: Any) -> Any:
        if size == 1:
            return one_update(carry, (first + block, None))[0]
        numbers = first + block * size + jnp.arange(size)
        return jax.lax.scan(one_update, carry, (numbers, updater.draw_ahead(numbers)))[0]

    carry = updater.first_carry()
    # A count that is known when compiling lets a GPU go on without asking the host. On a CPU, XLA
    # would unroll a lone update, and then copy the weights.
    is_static = regime.updates_follow_every_step and (regime.accelerated or size > 1)
    blocks = regime.updates_per_epoch // size if is_static else (stop - first) // size
    changed, metrics = jax.lax.fori_loop(0, blocks, one_block, carry)
    return learner._replace(**changed), metrics


class Updater:
    """The body of a compiled loop that draws batches and updates one run.

    The loop carries only `Learner.changing`: one that carried the buffer too might copy it. It goes
    through *blocks* of updates, whose batches are drawn together because that is quicker.

    Args:
        learner: The run, as it is before the loop.
        stored: How many steps its buffer holds.
        regime: The settings that are compiled in.
        dataset: The rows of `--dataset` or `--prefill`, if any.
    """

    def __init__(self, learner: Learner, stored: Array, regime: Regime, dataset: Any) -> None:
        self._learner, self._stored, self._regime, self._dataset = learner, stored, regime, dataset
        # Jitted so that it is traced once, although its shapes are asked for first.
        self.update_once = jax.jit(self._update_once)

    def draw(self, number: Array, memory: Any) -> tuple[Draw, Any]:
        """Returns the rows and the batch of update `number`, given the sampler's memory."""
        regime = self._regime
        learner = at_update(self._learner, number, regime)  # n-step returns read the discount
        key, draw = self._rows(number, memory, self._stored)
        if regime.sampler.needs_feedback and draw.weights is None:
            # Agents report their TD errors only for a batch with weights.
            draw = draw._replace(weights=jnp.ones(regime.batch_size))
        upcoming = self._guess_next(number, memory) if regime.frames_on_host else None
        return draw, batch_of(learner, draw, self._stored, regime, self._dataset, key, upcoming)

    def draw_ahead(self, numbers: Array) -> Any:
        """Returns a block's batches, `(updates, ...)`, or None if each update draws its own."""
        if _block_size(self._regime) == 1 or self._regime.sampler.needs_feedback:
            return None
        return jax.vmap(lambda number: self.draw(number, self._learner.priorities)[1])(numbers)

    def first_carry(self) -> tuple[Changing, Metrics]:
        """Returns what a loop over blocks of updates starts with."""
        batches = jax.eval_shape(self.draw_ahead, jnp.zeros(1, jnp.int32))
        example = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batches)
        return self._learner.changing, self.blank_metrics(example)

    def blank_metrics(self, batch: Any = None) -> Metrics:
        """Returns zeros like the metrics of `update_once`, which a loop starts with."""
        arguments = (self._learner.changing, jnp.int32(0), jnp.bool_(False), batch)
        return dict(jax.tree.map(jnp.zeros_like, self.update_once.eval_shape(*arguments)[1]))

    def _rows(self, number: Array, memory: Any, stored: Array) -> tuple[Array, Draw]:
        """Returns the key and the rows of update `number`, if the buffer holds `stored` steps."""
        learner, regime = self._learner, self._regime
        key = stream_key(learner.seed, Stream.REPLAY, number)
        available = rows_available(learner, stored, regime, self._dataset)
        own_number = number - regime.earlier_updates
        return key, regime.sampler.draw(memory, key, regime.batch_size, available, own_number)

    def _guess_next(self, number: Array, memory: Any) -> Draw | None:
        """Returns the next update's rows, to fetch their frames early, unless priorities decide."""
        regime = self._regime
        if regime.sampler.needs_feedback:
            return None
        made = number + 1 - regime.earlier_updates - regime.surplus - regime.priming_updates
        ends_epoch = (made > 0) & (made % regime.updates_per_epoch == 0)
        return self._rows(number + 1, memory, self._stored + ends_epoch * regime.steps_per_epoch)[1]

    def _update_once(
        self, changing: Changing, number: Array, is_logged: Array, batch: Any
    ) -> tuple[Changing, Metrics]:
        """Makes update `number` on `batch`, or if that is None, on a batch that it draws."""
        learner, regime = self._learner._replace(**changing), self._regime
        if batch is None:
            draw, batch = self.draw(number, learner.priorities)
        update = functools.partial(update_on, learner, batch, number, regime)
        # Only a CPU skips the unlogged gradient norms. An accelerator would have to wait for the
        # host to read the condition, which costs more than the norms.
        learner, metrics = update() if regime.accelerated else with_norms_only_if(is_logged, update)
        td_errors = metrics.pop(TD_ERRORS, None)
        if regime.sampler.needs_feedback:
            memory = regime.sampler.feedback(learner.priorities, draw, td_errors)
            learner = learner._replace(priorities=memory)
        return learner.changing, metrics


def update_on(
    learner: Learner, batch: Any, number: Array, regime: Regime
) -> tuple[Learner, Metrics]:
    """Updates the agent on one batch, then lets each regularizer edit the weights."""
    learner = at_update(learner, number, regime)
    state, metrics = agent_update(learner, batch, number, regime)
    if weights_in(batch) is not None and TD_ERRORS not in metrics:
        raise UserError(
            f"{type(learner.agent).__name__} gives no TD errors for --prioritized, or for a "
            "sampler with weights or feedback. Reduce its critic's loss with "
            "jaxrl.agents.mean_over_rows, and return the metrics that this gives."
        )
    memories, key = dict(learner.memories), stream_key(learner.seed, Stream.REGULARIZERS, number)
    for name, regularizer in learner.regularizers.items():
        before = number - regime.earlier_updates
        context = regularizer.context(learner.agent, state, named_key(key, name), batch)
        context = context.at(regime.step_of_update(before), before + 1)
        edited, memories[name] = regularizer.after_update(state, memories[name], context)
        state = shielded(state, reprojected(state, edited))
    return learner._replace(state=state, memories=memories), metrics


def agent_update(
    learner: Learner, batch: Any, number: Array, regime: Regime
) -> tuple[State, Metrics]:
    """Runs the agent's own update, with any penalties. `number` updates came before it."""
    agent, key = learner.agent, stream_key(learner.seed, Stream.UPDATE, number)

    def update(state: State) -> tuple[State, Metrics]:
        return agent.update(state, agent.augment_drawn_batch(batch, key), key, number)

    with regime.matmul_precision():
        return regularized(update, agent, learner.state, learner.regularizers, learner.memories)


traced_update = jax.jit(update_on, static_argnames="regime")  # for checks, which only trace it


def learn_some(
    learner: Learner,
    *,
    start: Array,
    stop: Array,
    stored: Array,
    logged: Array,
    regime: Regime,
    dataset: Any,
) -> tuple[Learner, Metrics]:
    """Makes the updates `start` to `stop - 1` as `learn` would, for a step that is cut into parts.

    Only the metrics of update number `logged` are sure to have their gradient norms.
    """
    updater, size = Updater(learner, stored, regime, dataset), _block_size(regime)

    def one_block(block: Array, carry: Any) -> Any:
        first = start + block * size
        batches = updater.draw_ahead(first + jnp.arange(size))

        def one_update(place: Array, carry: Any) -> Any:
            batch = jax.tree.map(lambda x: x[place], batches)
            return updater.update_once(carry[0], first + place, first + place == logged, batch)

        if size == 1:
            return one_update(0, carry)
        return jax.lax.fori_loop(0, jnp.minimum(size, stop - first), one_update, carry)

    blocks = (stop - start + size - 1) // size
    changed, metrics = jax.lax.fori_loop(0, blocks, one_block, updater.first_carry())
    return learner._replace(**changed), metrics


def _block_size(regime: Regime) -> int:
    """Returns how many updates have their batches drawn together. It divides each step's count."""
    common = math.gcd(regime.updates_per_epoch, regime.priming_updates)
    fitting = max(MOST_BYTES_AHEAD // (regime.batch_size * regime.spec.transition_bytes), 1)
    return max(size for size in range(1, min(common, fitting) + 1) if common % size == 0)
