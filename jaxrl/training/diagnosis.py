"""Takes the diagnostics of each run in a stack."""

import functools

import jax
import numpy as np

from jaxrl.config.settings import Settings
from jaxrl.errors import describe
from jaxrl.networks import State
from jaxrl.plasticity import diagnostics
from jaxrl.streams import Stream
from jaxrl.training import updates
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.types import Array, Batch, Row


@functools.partial(jax.jit, static_argnames=["regime", "samples"])
def examine(
    run: Learner, batch: Batch, step: Array, regime: Regime, samples: int
) -> diagnostics.Examination:
    """Collects the arrays for one run's diagnostics, from the batch's first `samples` rows."""

    def update(state: State, later: Array) -> State:
        # The size of gradients depends on the batch size, so use that of training.
        rows = jax.tree.map(lambda x: x[: regime.batch_size], batch)
        number = regime.updates_before(step + 1) + later
        return updates.agent_update(run._replace(state=state), rows, number, regime)[0]

    rows = jax.tree.map(lambda x: x[:samples], batch)
    return diagnostics.examine(run.agent, run.state, rows, update)


def diagnose(stack: Stack, settings: Settings) -> dict[int, Row]:
    """Returns each slot's diagnostics. Only one run's activations are in memory at a time."""
    if not stack.regime.updates_by(stack.step):
        return {}
    samples, rows = settings.diagnostics_samples, {}
    batches = stack.sample(Stream.DIAGNOSTICS, max(samples, stack.regime.batch_size))
    for slot, batch in batches.items():
        try:
            found = examine(stack.take(slot), batch, np.int32(stack.step), stack.regime, samples)
        except Exception as error:  # a network that cannot be examined may still be trained
            rows[slot] = {"diagnostics_error": describe(error).splitlines()[0]}
        else:
            rows[slot] = diagnostics.summarize(found, settings.dormant_threshold)
    return rows
