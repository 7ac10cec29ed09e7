"""What critics' losses share, so that each works with prioritized replay."""

import jax.numpy as jnp

from jaxrl.types import Array, Batch, Metrics, WeightedBatch

TD_ERRORS = "td_errors"


def mean_over_rows(losses: Array, errors: Array, batch: Batch) -> tuple[Array, Metrics]:
    """The mean of `(batch_size,)` losses, and metrics that the loss must pass on.

    With prioritized replay the mean is weighted, and the sizes of the TD errors
    `(..., batch_size)`, averaged over any critics, become the rows' priorities.
    """
    if not isinstance(batch, WeightedBatch):
        return losses.mean(), {}
    sizes = jnp.abs(errors).reshape(-1, len(losses)).mean(0)
    return (batch.weights * losses).mean(), {TD_ERRORS: sizes}


def squared_error(q: Array, target: Array, batch: Batch) -> tuple[Array, Metrics]:
    """mean Σᵢ (Qᵢ - y)² of `(critics, batch_size)` values and a `(batch_size,)` target."""
    errors = q - target[None]
    loss, metrics = mean_over_rows((errors**2).sum(0), errors, batch)
    return loss, metrics | {"r": batch.rewards.mean()}
