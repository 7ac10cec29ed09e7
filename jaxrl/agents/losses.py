"""Reductions for critics' losses, which make them work with prioritized replay."""

import jax.numpy as jnp

from jaxrl.types import Array, Batch, Metrics, WeightedBatch

TD_ERRORS = "td_errors"


def mean_over_rows(losses: Array, errors: Array, batch: Batch) -> tuple[Array, Metrics]:
    """Averages a critic's loss over the batch, in a way that supports `--prioritized`.

    With prioritized replay, the mean uses the batch's importance weights, and each row's absolute
    TD error becomes its new priority. Otherwise this is a plain mean.

    Args:
        losses: The loss of each row, `(batch_size,)`.
        errors: TD errors, `(..., batch_size)`. Their absolute values are averaged over any leading
            axes, such as one for the critics.
        batch: The batch that the losses were computed on.

    Returns:
        The scalar loss, and metrics that the caller must include in its own, because they carry
        the priorities.
    """
    if not isinstance(batch, WeightedBatch):
        return losses.mean(), {}
    sizes = jnp.abs(errors).reshape(-1, len(losses)).mean(0)
    return (batch.weights * losses).mean(), {TD_ERRORS: sizes}


def squared_error(q: Array, target: Array, batch: Batch) -> tuple[Array, Metrics]:
    """Computes the critics' squared TD error, with `mean_over_rows`.

    mean Σᵢ (Qᵢ - y)²

    Args:
        q: Values, `(num_critics, batch_size)`.
        target: The TD target y, `(batch_size,)`.
        batch: The batch that both were computed on.

    Returns:
        The scalar loss, and metrics that include the mean reward as `r`.
    """
    errors = q - target[None]
    loss, metrics = mean_over_rows((errors**2).sum(0), errors, batch)
    return loss, metrics | {"r": batch.rewards.mean()}
