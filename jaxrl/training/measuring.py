"""The metrics of one run that are computed only when a row is logged."""

from typing import Any

import optax

from jaxrl.agents import Agent
from jaxrl.networks import State
from jaxrl.networks.frozen_heads import without_frozen
from jaxrl.plasticity.listening import sown_metrics
from jaxrl.streams import Stream, named_key, stream_key
from jaxrl.training import normalizers
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.sampling import sample
from jaxrl.types import Array, Batch, Metrics


def measure(learner: Learner, step: Array, regime: Regime, dataset: Any) -> Metrics:
    """Returns the agent's and the regularizers' measurements on a batch of training data."""
    key = stream_key(learner.seed, Stream.REPLAY, regime.updates_before(step + 1) - 1)
    batch = sample(learner, key, step, regime.batch_size, regime, dataset)
    return measure_run(learner, batch, key, step, regime)


def measure_run(learner: Learner, batch: Batch, key: Array, step: Array, regime: Regime) -> Metrics:
    """Returns what `measure` does, on a given batch."""
    updates = regime.updates_before(step + 1) - regime.earlier_updates
    metrics = measure_on(learner.agent, learner.state, batch)
    if (divisor := normalizers.reward_divisor(learner.normalizers, learner.agent)) is not None:
        metrics[normalizers.DIVISOR] = divisor
    for name, regularizer in learner.regularizers.items():
        context = regularizer.context(learner.agent, learner.state, named_key(key, name), batch)
        own = regularizer.measure(learner.state, learner.memories[name], context.at(step, updates))
        metrics |= {f"{name}/{metric}": x for metric, x in own.items()}
    return metrics


def measure_on(agent: Agent, state: State, batch: Batch) -> Metrics:
    """Returns each net's weight norm, what its modules sow, and the agent's own measurements."""
    norms = {f"{k}_pnorm": optax.tree.norm(without_frozen(net.params)) for k, net in state.items()}
    sown = sown_metrics(agent, state, batch.observations, batch.actions)
    return norms | sown | agent.measure(state, batch)
