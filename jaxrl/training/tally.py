"""Statistics of one run's training episodes since its last logged row, kept on the device."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxrl.types import Array, Batch, Row

QUANTITIES = ("return", "length", "reward", "action")


class Tally(NamedTuple):
    under_way: Array  # (2, envs): each episode's return and length so far
    moments: Array  # (5, quantities): count, mean, summed squared deviations, minimum, maximum


def empty(envs: int) -> Tally:
    return Tally(np.zeros((2, envs), np.float32), np.zeros((5, len(QUANTITIES)), np.float32))


def add(tally: Tally, transitions: Batch, is_discrete: bool) -> Tally:
    """Counts the `(envs, ...)` transitions, and the episodes that end with them."""
    rewards, ended = transitions.rewards, transitions.dones > 0
    actions = transitions.actions.argmax(-1) if is_discrete else transitions.actions.ravel()
    totals = tally.under_way + jnp.stack([rewards, jnp.ones_like(rewards)])

    def padded(x: Array) -> Array:
        return jnp.pad(x, (0, len(actions) - len(x)))

    # The quantities are stacked, so that a step pays for a few small kernels and not for twenty.
    values = jnp.stack([*map(padded, (*totals, rewards)), actions])
    counts = jnp.stack([*map(padded, (ended, ended, ended | True)), jnp.ones(len(actions), bool)])
    count, mean, squares, low, high = tally.moments
    total = count + counts.sum(1)
    before = jnp.where(counts, values - mean[:, None], 0)
    mean += before.sum(1) / total.clip(min=1)
    squares += (before * (values - mean[:, None])).sum(1)  # Welford's update
    low = jnp.minimum(
        jnp.where(count > 0, low, jnp.inf), values.min(1, initial=jnp.inf, where=counts)
    )
    high = jnp.maximum(
        jnp.where(count > 0, high, -jnp.inf), values.max(1, initial=-jnp.inf, where=counts)
    )
    return Tally(jnp.where(ended[None], 0, totals), jnp.stack([total, mean, squares, low, high]))


def row_of(moments: np.ndarray) -> Row:
    """Returns the log's `exploration/...` entries for one run's `Tally.moments`."""
    row: Row = {}
    for name, (count, mean, squares, low, high) in zip(QUANTITIES, moments.T.tolist(), strict=True):
        if count:
            deviation = (max(squares, 0) / count) ** 0.5
            row |= statistics_row(f"exploration/{name}", mean, deviation, low, high)
    return row


def statistics_row(name: str, *values: float) -> Row:
    """Returns log entries for a quantity's mean, deviation, minimum and maximum, in that order."""
    kinds = ("mean", "std", "min", "max")
    return {f"{name}_{kind}": float(x) for kind, x in zip(kinds, values, strict=True)}
