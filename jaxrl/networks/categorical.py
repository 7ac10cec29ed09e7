"""Critics that predict a distribution of returns (Bellemare et al., 2017, arXiv:1707.06887).

Their targets and losses are in agents/losses.py.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.networks.layers import Layer, dense
from jaxrl.networks.trunks import Trunk
from jaxrl.types import Array


class Categorical(NamedTuple):
    """Distributions of the return, over a fixed set of evenly spaced values called atoms.

    Attributes:
        logits: The atoms' unnormalised log-probabilities, `(..., num_atoms)`.
        atoms: The atoms' values in ascending order, `(num_atoms,)`. There are at least two.
    """

    logits: Array
    atoms: Array

    def probabilities(self) -> Array:
        """Returns the probability of each atom, `(..., num_atoms)`."""
        return jax.nn.softmax(self.logits)

    def mean(self) -> Array:
        """Returns the expected return, which is the Q-value, `(...)`."""
        return expectation(self.probabilities(), self.atoms)

    def lowest(self, among: Array | slice = slice(None)) -> "Categorical":
        """Picks, for each row, the whole distribution of the critic with the lowest mean.

        Args:
            among: An index into the leading axis, which selects the critics that take part. The
                first of them wins a tie.

        Returns:
            Distributions with logits `(..., num_atoms)`, from `(num_critics, ..., num_atoms)`.
        """
        logits = self.logits[among]
        choices = self._replace(logits=logits).mean().argmin(0)
        return self._replace(logits=jnp.take_along_axis(logits, choices[None, ..., None], 0)[0])

    def projected(self, moved: Array) -> Array:
        """Moves each atom's probability to a new value, and splits it between the atoms beside it.

        The split is linear, so a value that hits an atom gives it everything. A value beyond the
        atoms gives everything to the outermost one.

        Args:
            moved: Each atom's new value, such as r + γz, `(..., num_atoms)`.

        Returns:
            The new probability of each atom, `(..., num_atoms)`.
        """
        last = len(self.atoms) - 1
        places = ((moved - self.atoms[0]) * (last / (self.atoms[-1] - self.atoms[0]))).clip(0, last)
        # A scatter is far faster on a CPU, but a GPU would add it up in no fixed order.
        split = _split_by_scatter if jax.default_backend() == "cpu" else _split_by_pairs
        return split(*jnp.broadcast_arrays(self.probabilities(), places))

    def cross_entropy(self, target: Array) -> Array:
        """Computes -Σ target log p.

        Args:
            target: Probabilities that broadcast to `(..., num_atoms)`.

        Returns:
            Cross-entropies, `(...)`.
        """
        log_probabilities = jax.nn.log_softmax(self.logits)
        return -(jnp.broadcast_to(target, self.logits.shape) * log_probabilities).sum(-1)


def _split_by_scatter(probabilities: Array, places: Array) -> Array:
    """Splits probabilities between the atoms beside `places`, which are fractional indices."""

    def of_row(probabilities: Array, places: Array) -> Array:
        below = jnp.minimum(places.astype(jnp.int32), len(places) - 2)
        share_above = places - below
        lower = jnp.zeros_like(probabilities).at[below].add(probabilities * (1 - share_above))
        return lower.at[below + 1].add(probabilities * share_above)

    return jnp.vectorize(of_row, signature="(n),(n)->(n)")(probabilities, places)


def _split_by_pairs(probabilities: Array, places: Array) -> Array:
    """Computes what `_split_by_scatter` does, as a sum over every pair of atoms."""
    count = places.shape[-1]
    indices = jnp.broadcast_to(jnp.arange(count), (*places.shape, count))
    shares = jnp.maximum(1 - jnp.abs(places[..., None] - indices), 0)
    return (probabilities[..., None] * shares).sum(-2)


def expectation(probabilities: Array, atoms: Array) -> Array:
    """Returns Σ p z, `(...)`, for probabilities `(..., num_atoms)` and atoms `(num_atoms,)`."""
    # Not a matrix product, which an accelerator may compute at a lower precision.
    return (probabilities * jnp.broadcast_to(atoms, probabilities.shape)).sum(-1)


class _Logits(nn.Module):
    """One member of `CategoricalCritics`."""

    trunk: Trunk
    num_atoms: int
    head: Layer

    @nn.compact
    def __call__(self, observations: Array, actions: Array) -> Array:
        return self.head(self.num_atoms, name="value")(self.trunk(observations, actions))


class CategoricalCritics(nn.Module):
    """Independent categorical Q-functions, whose weights are named `q1`, `q2` and so on.

    Call it with observations `(..., observation_dim)` and actions `(..., action_dim)`. It returns a
    `Categorical` with logits `(count, ..., num_atoms)`.

    Attributes:
        trunk: The hidden layers. Each Q-function has its own weights for them.
        count: The number of Q-functions.
        num_atoms: The number of atoms, which is at least 2.
        max_value: The atoms are spaced evenly from minus this value to this value.
        head: Makes the output layer, when called as `head(num_atoms, name=name)`.
    """

    trunk: Trunk
    count: int = 2
    num_atoms: int = 101
    max_value: float = 5.0
    head: Layer = dense

    @nn.compact
    def __call__(self, observations: Array, actions: Array) -> Categorical:
        if self.num_atoms < 2 or self.max_value <= 0:
            raise UserError(
                f"A categorical critic cannot span returns with num_atoms {self.num_atoms} and "
                f"max_value {self.max_value}. Give it 2 atoms or more, and a max_value above 0."
            )
        names = [f"q{i + 1}" for i in range(self.count)]
        members = [_Logits(self.trunk, self.num_atoms, self.head, name=name) for name in names]
        logits = jnp.stack([member(observations, actions) for member in members])
        return Categorical(logits, jnp.linspace(-self.max_value, self.max_value, self.num_atoms))
