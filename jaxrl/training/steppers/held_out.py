"""Measures any agent's losses on data that it does not train on."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl.agents import Agent
from jaxrl.streams import Stream, stream_key
from jaxrl.training.learner import Learner
from jaxrl.training.normalizers import normalize, normalize_batch, reward_divisor
from jaxrl.training.regime import Regime
from jaxrl.types import Array, Batch, Metrics, with_next_actions
from jaxrl.types.windows import map_observations, with_window

MOST_BATCHES, BATCH_SIZE = 16, 256


class HeldOut(NamedTuple):
    """A sample of the held-out data. Every run and step uses this one, so measuring is cheap."""

    batches: Batch  # (batches, batch_size, ...)
    first_observations: Array  # (episodes, observation_dim)
    frames: Array = None  # (frames, frame_bytes), if the observations are frame numbers

    @classmethod
    def sample_of(
        cls, transitions: Batch, agent: Agent | None = None, frames: Array = None
    ) -> Self:
        """Takes evenly spaced rows of `(rows, ...)`, or all if they fill the batches exactly.

        The batches have the next actions or the windows that `agent` asks for.
        """
        count = len(transitions.rewards)
        batches = min(-(-count // BATCH_SIZE), MOST_BATCHES)
        size = min(count // batches, BATCH_SIZE)
        rows = evenly_spaced(count, batches * size).reshape(batches, size)
        starts = np.flatnonzero(np.r_[1, transitions.dones[:-1]])
        most_starts = MOST_BATCHES * BATCH_SIZE if frames is None else BATCH_SIZE  # in one call
        starts = starts[evenly_spaced(len(starts), min(len(starts), most_starts))]
        sample: Any
        if agent and agent.replay_window_steps():
            sample = with_window(transitions, agent.replay_window_steps(), rows)
        else:
            whole = (
                with_next_actions(transitions)
                if agent and agent.needs_next_actions
                else transitions
            )
            sample = jax.tree.map(lambda x: x[rows], whole)
        return cls(sample, transitions.observations[starts], frames)

    def stored(self, observations: Array) -> Array:
        """Returns some of the sample's observations in the stored form."""
        return observations if self.frames is None else self.frames[observations]


def evenly_spaced(count: int, wanted: int) -> np.ndarray:
    """Returns `wanted` row numbers that are spread evenly over `count` rows."""
    return np.arange(wanted) * count // wanted


def measure(learner: Learner, *, held_out: HeldOut, step: Array, regime: Regime) -> Metrics:
    """Returns the agent's metrics and its actions' distance from the data's, as `validation_*`."""
    agent, state, spec = _unable_to_learn(learner.agent), learner.state, regime.spec
    last_update = regime.updates_before(step + 1) - 1

    def on_batch(numbered: tuple[Array, Batch]) -> Metrics:
        number, batch = numbered[0], map_observations(held_out.stored, numbered[1])
        batch = normalize_batch(learner.normalizers, agent, spec, batch)
        key = stream_key(learner.seed, Stream.VALIDATION, number)
        metrics = agent.update(state, batch, key, last_update)[1] | agent.measure(state, batch)
        squares = (agent.act(state, batch.observations) - batch.actions) ** 2
        # Two one-hot actions that differ do so in two places.
        metrics["action_error"] = squares.sum(-1).mean() / 2 if spec.is_discrete else squares.mean()
        return {name: x for name, x in metrics.items() if not name.endswith("gnorm")}

    numbers = jnp.arange(len(held_out.batches.rewards))
    metrics = jax.tree.map(lambda x: x.mean(0), jax.lax.map(on_batch, (numbers, held_out.batches)))
    first = normalize(learner.normalizers, spec, held_out.stored(held_out.first_observations))
    if (values := agent.value(state, first, agent.act(state, first))) is not None:
        divisor = reward_divisor(learner.normalizers, agent)
        metrics["initial_value"] = values.mean() if divisor is None else divisor * values.mean()
    return {f"validation_{name}": value for name, value in metrics.items()}


def _unable_to_learn(agent: Agent) -> Agent:
    """Returns a copy of the agent whose update computes its losses, and changes no weight."""
    cls: type = type(agent)
    return _without_optimizer(cls)(**agent.as_dict())


@functools.cache
def _without_optimizer(cls: type) -> type[Agent]:
    return type(cls.__name__, (cls,), {"make_optimizer": lambda *_, **__: optax.set_to_zero()})
