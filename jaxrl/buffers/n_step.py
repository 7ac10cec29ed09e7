"""Transitions that span several steps, put together from a ring's rows when they are drawn."""

import jax.numpy as jnp

from jaxrl.buffers import uniform
from jaxrl.types import Array, Batch


def take(
    buffer: Batch, rows: Array, *, inserted: Array, steps: int, stride: int, discount: Array
) -> Batch:
    """The `(batch_size,)` rows, each joined with up to `steps - 1` that followed it.

    An environment's transitions lie `stride` rows apart. A window ends with its episode, or at the
    newest transition. After k steps its mask is γ^(k-1) m, so `r + γ mask Q(s')` is still right.
    """
    capacity, offsets = uniform.capacity_of(buffer), jnp.arange(steps)[None]
    window = (rows[:, None] + stride * offsets) % capacity
    newer_rows = (inserted - 1 - rows[:, None]) % capacity
    dones = buffer.dones[window]
    is_within = (stride * offsets <= newer_rows) & (dones.cumsum(1) == dones)
    extra = is_within.sum(1) - 1
    first, last = (uniform.take(buffer, x % capacity) for x in (rows, rows + stride * extra))
    return last._replace(
        observations=first.observations,
        actions=first.actions,
        rewards=jnp.where(is_within, discount**offsets * buffer.rewards[window], 0).sum(1),
        masks=discount**extra * last.masks,
    )
