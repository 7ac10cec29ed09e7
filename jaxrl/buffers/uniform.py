"""A ring of transitions, sampled uniformly.

The buffer is a `Batch` whose fields are `(capacity, ...)`. It keeps no counter: transition number
`n`, counted from 0, lives in row `n % capacity`, and the caller says how many there have been.
That count is the same for every run in a stack, so it stays unbatched.
"""

import jax
import jax.numpy as jnp

from jaxrl.types import Array, Batch


def empty(transition: Batch, capacity: int) -> Batch:
    """A buffer of `capacity` rows shaped like the single `transition`."""
    return jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), transition)


def capacity_of(buffer: Batch) -> int:
    return buffer.rewards.shape[0]


def insert(buffer: Batch, transition: Batch, number: Array) -> Batch:
    """Stores one `transition`, which `number` others came before."""
    capacity = capacity_of(buffer)
    # The second row is out of range, and is dropped. XLA would turn a one-row scatter into a slice
    # update, fuse that into the sampling that follows, and copy the whole buffer to allow it.
    rows = jnp.stack([number % capacity, capacity])

    def write(column: Array, value: Array) -> Array:
        return column.at[rows].set(value, mode="drop", unique_indices=True, indices_are_sorted=True)

    return jax.tree.map(write, buffer, transition)


def sample(buffer: Batch, inserted: Array, key: Array, batch_size: int) -> Batch:
    """`(batch_size, ...)` rows, with replacement, once `inserted` ≥ 1 transitions came."""
    rows = jax.random.randint(key, (batch_size,), 0, jnp.minimum(inserted, capacity_of(buffer)))
    return _take(buffer, rows)


def sample_together(
    dataset: Batch, buffer: Batch, inserted: Array, key: Array, batch_size: int
) -> Batch:
    """`sample`, as if the buffer also held all of the dataset's `(rows, ...)`."""
    size = capacity_of(dataset)
    rows = jax.random.randint(
        key, (batch_size,), 0, size + jnp.minimum(inserted, capacity_of(buffer))
    )

    def choose(given: Array, collected: Array) -> Array:
        return jnp.where(jnp.expand_dims(rows < size, range(1, given.ndim)), given, collected)

    given, collected = _take(dataset, rows % size), _take(buffer, jnp.maximum(rows - size, 0))
    return jax.tree.map(choose, given, collected)


def _take(columns: Batch, rows: Array) -> Batch:
    return jax.tree.map(lambda column: column.at[rows].get(mode="promise_in_bounds"), columns)
