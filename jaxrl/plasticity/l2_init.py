"""L2 towards the initial weights (Kumar et al., 2023, arXiv:2308.11958)."""

import optax

from jaxrl.fields import NonNegative
from jaxrl.networks import State
from jaxrl.plasticity.base import Memory, Regularizer
from jaxrl.plasticity.context import Context
from jaxrl.plasticity.weights import Weights
from jaxrl.types import Array, Metrics


class L2Init(Regularizer):
    """L2 Init: a penalty that pulls the selected weights θ back towards their initial values θ₀.

    The metric `distance` is ‖θ - θ₀‖.

    Attributes:
        strength: The weight λ of the penalty.
    """

    strength: NonNegative = 1e-3

    def init(self, state: State, context: Context) -> Memory:
        return context.weights(state)

    def penalty(self, weights: Weights, memory: Memory) -> Array:
        """Computes the penalty λ ‖θ - θ₀‖²."""
        return self.strength * sum(((x - memory[path]) ** 2).sum() for path, x in weights.items())

    def measure(self, state: State, memory: Memory, context: Context) -> Metrics:
        return {"distance": optax.tree.norm(optax.tree.sub(context.weights(state), memory))}
