"""A ring of transitions, sampled uniformly.

The buffer is a `Batch` whose fields are `(capacity, ...)`. It keeps no counter: transition number
`n`, counted from 0, lives in row `n % capacity`, and the caller says how many there have been.
That count is the same for every run in a stack, so it stays unbatched.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl.types import Array, Batch

Take = Callable[[Batch, Array], Batch]


def empty(transition: Batch, capacity: int) -> Batch:
    """A buffer of `capacity` rows shaped like the single `transition`."""
    return jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), transition)


def capacity_of(buffer: Batch) -> int:
    return buffer.rewards.shape[0]


def insert(buffer: Batch, transitions: Batch, number: Array) -> Batch:
    """Stores one transition or `(count, ...)` of them, which `number` others came before."""
    capacity, count = capacity_of(buffer), jnp.size(transitions.rewards)
    # The last row is out of range, and is dropped. XLA would turn a one-row scatter into a slice
    # update, fuse that into the sampling that follows, and copy the whole buffer to allow it.
    rows = jnp.append((number + jnp.arange(count)) % capacity, capacity)

    def write(column: Array, value: Array) -> Array:
        value = jnp.reshape(value, (count, *column.shape[1:]))
        value = value if count == 1 else jnp.concatenate([value, value[:1]])
        return column.at[rows].set(value, mode="drop", unique_indices=True)

    return jax.tree.map(write, buffer, transitions)


def take(buffer: Batch, rows: Array) -> Batch:
    """The `(batch_size,)` rows as they were stored."""
    return jax.tree.map(lambda column: column.at[rows].get(mode="promise_in_bounds"), buffer)


def sample(buffer: Batch, inserted: Array, key: Array, batch_size: int, take: Take = take) -> Batch:
    """`(batch_size, ...)` rows, with replacement, once `inserted` ≥ 1 transitions came."""
    rows = jax.random.randint(key, (batch_size,), 0, jnp.minimum(inserted, capacity_of(buffer)))
    return take(buffer, rows)


def sample_together(
    dataset: Batch,
    buffer: Batch,
    inserted: Array,
    key: Array,
    batch_size: int,
    takers: tuple[Take, Take] = (take, take),
) -> Batch:
    """`sample`, as if the buffer also held all of the dataset's `(rows, ...)`."""
    size = capacity_of(dataset)
    rows = jax.random.randint(
        key, (batch_size,), 0, size + jnp.minimum(inserted, capacity_of(buffer))
    )

    def choose(given: Array, collected: Array) -> Array:
        return jnp.where(jnp.expand_dims(rows < size, range(1, given.ndim)), given, collected)

    given, collected = (
        takers[0](dataset, rows % size),
        takers[1](buffer, jnp.maximum(rows - size, 0)),
    )
    return jax.tree.map(choose, given, collected)
