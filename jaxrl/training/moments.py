"""A running mean and variance that stay accurate in float32, however many values they have seen."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jaxrl.types import Array

_VALUES_AT_ONCE = 2**22  # of a dataset, so that no float64 copy of it is made


class Moments(NamedTuple):
    """The count, mean and summed squared deviations of some values, each of shape `(...)`.

    After 2^24 values, one more is too little to change a float32. So each field is a pair on its
    first axis: the rounded number, and what the rounding has left out.
    """

    size: Array  # (2,)
    center: Array  # (2, ...)
    squares: Array  # (2, ...)

    @classmethod
    def prior(cls, shape: tuple[int, ...], count: float) -> Self:
        """Returns the moments of `count` imagined values with mean 0 and variance 1."""
        return cls(_pair(count), _pair(np.zeros(shape)), _pair(np.full(shape, count)))

    @property
    def mean(self) -> Array:
        return self.center[0]

    @property
    def variance(self) -> Array:
        """The mean squared deviation, or 0 if there are no values."""
        return self.squares[0] / jnp.where(self.size[0] > 0, self.size[0], 1)

    def including(self, values: Array) -> Self:
        """Merges in `(rows, ...)` more values, by the update of Chan, Golub and LeVeque."""
        count = _plus(self.size, len(values))
        share, their_mean = len(values) / count[0], values.mean(0)
        shift = (their_mean - self.center[0]) - self.center[1]
        squares = ((values - their_mean[None]) ** 2).sum(0) + shift**2 * self.size[0] * share
        return type(self)(count, _plus(self.center, shift * share), _plus(self.squares, squares))

    def including_dataset(self, values: np.ndarray) -> Self:
        """Does what `including` does, for any number of rows, on the host and in float64."""
        count, mean, squares = (np.sum(x, axis=0, dtype=float) for x in self)
        their_mean = values.mean(0, dtype=float)
        pieces = np.array_split(values, values.size // _VALUES_AT_ONCE + 1)
        squares = squares + sum(((piece - their_mean) ** 2).sum(0) for piece in pieces)
        share, shift = len(values) / (count + len(values)), their_mean - mean
        merged = count + len(values), mean + shift * share, squares + shift**2 * count * share
        return type(self)(*map(_pair, merged))


def _pair(exact: Array) -> np.ndarray:
    rounded = np.asarray(exact, np.float32)
    return np.stack([rounded, np.asarray(exact, float) - rounded]).astype(np.float32)


def _plus(pair: Array, amount: Array) -> Array:
    """Adds to a pair, by Kahan's compensated summation."""
    amount = amount + pair[1]
    rounded = pair[0] + amount
    return jnp.stack([rounded, amount - (rounded - pair[0])])
