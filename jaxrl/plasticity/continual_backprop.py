"""Continual backpropagation (Dohare et al., 2024, arXiv:2306.13812)."""

from typing import ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.fields import Fraction, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import State
from jaxrl.networks.optimizers import Decay
from jaxrl.plasticity.anatomy import HiddenLayer
from jaxrl.plasticity.base import Memory, Regularizer, latest
from jaxrl.plasticity.context import Context
from jaxrl.plasticity.recycling import Spent, as_inputs, masks_of, recycle
from jaxrl.plasticity.weights import Weights, step_counts_of, weights_of, with_weights
from jaxrl.streams import named_key
from jaxrl.types import Array, Metrics


class Ledger(NamedTuple):
    """The record that continual backprop keeps for one hidden layer."""

    utility: Array  # (*members, units), a moving average that starts at zero
    age: Array  # (*members, units), in updates
    owed: Array  # (*members), the fraction of a replacement that is carried over
    replaced: Array  # how many units have been replaced so far
    initial_scale: Array  # the root mean square of the layer's initial kernel
    # Adam's step count at each unit's last replacement, for each array (by path) in which the units
    # have weights. None if `step_count` is "keep".
    births: Weights | None = None


class ContinualBackprop(Regularizer):
    """Continual backprop: keeps replacing the least useful hidden units with new ones.

    A unit's utility is a moving average of its mean |activation| times its mean |outgoing weight|.
    When a unit is replaced, its mean contribution moves into the next layer's bias. The metric
    `replaced` counts the replacements so far.

    Attributes:
        rate: The share of a layer's mature units that each update replaces. Fractions of a unit
            carry over to the next update.
        maturity: For how many updates a new unit is safe from replacement.
        decay: The decay of the utility's moving average.
        targets: "reset" also replaces the units in the target networks, and "keep" does not.
        step_count: With "reset", Adam counts the steps of a new unit's weights from their
            replacement, as the authors' does. With "keep" they share their array's count, and take
            steps several times too large at first. Other optimisers always keep their count.
    """

    rate: Fraction = 1e-4
    maturity: NonNegative = 10_000.0
    decay: Decay = 0.99
    targets: Literal["reset", "keep"] = static("keep")
    step_count: Literal["reset", "keep"] = static("reset")

    recycles_units: ClassVar[bool] = True

    def init(self, state: State, context: Context) -> Memory:
        weights, memory = weights_of(state), {}
        for layer in context.hidden_layers(state):
            scale = jnp.sqrt((weights[_kernel(layer)] ** 2).mean())
            utility, age = jnp.zeros(layer.shape), jnp.zeros(layer.shape, jnp.int32)
            ledger = Ledger(utility, age, utility[..., 0], jnp.int32(0), scale)
            if self.step_count == "reset":
                births = _births_after({}, Spent(layer, jnp.zeros(layer.shape, bool)), state)
                ledger = ledger._replace(births=births)
            memory[_kernel(layer)] = ledger
        return memory

    def births_of_weights(self, memory: Memory) -> Weights:
        return latest(ledger.births or {} for ledger in memory.values())

    def after_update(self, state: State, memory: Memory, context: Context) -> tuple[State, Memory]:
        weights, inputs = weights_of(state), context.inputs(state)
        memory, spent = dict(memory), []
        for layer in context.hidden_layers(state):
            path = _kernel(layer)
            memory[path], units = self._aged(memory[path], _utility(layer, weights, inputs))
            spent.append(Spent(layer, units))
            if (births := memory[path].births) is not None:
                memory[path] = memory[path]._replace(births=_births_after(births, spent[-1], state))

        def replace() -> State:
            fresh = _fresh_weights(weights, memory, context.key)
            compensated = with_weights(state, _compensated_biases(weights, inputs, spent))
            return recycle(compensated, spent, fresh, self.targets == "reset", step_count=False)

        any_spent = jnp.stack([units.any() for _, units in spent]).any()
        return jax.lax.cond(any_spent, replace, lambda: state), memory

    def measure(self, state: State, memory: Memory, context: Context) -> Metrics:
        return {"replaced": sum(ledger.replaced for ledger in memory.values())}

    def _aged(self, ledger: Ledger, utility: Array) -> tuple[Ledger, Array]:
        """Returns the ledger after one more update, and a mask `(*members, units)` to replace."""
        utility, age = self.decay * ledger.utility + (1 - self.decay) * utility, ledger.age + 1
        is_mature = age > self.maturity
        count, owed = jnp.divmod(ledger.owed + self.rate * is_mature.sum(-1), 1)
        corrected = jnp.where(is_mature, utility / (1 - self.decay**age), jnp.inf)
        units = is_mature & (corrected.argsort(-1).argsort(-1) < count[..., None])
        utility, age = jnp.where(units, 0, utility), jnp.where(units, 0, age)
        replaced = ledger.replaced + units.sum()
        return ledger._replace(utility=utility, age=age, owed=owed, replaced=replaced), units


def _kernel(layer: HiddenLayer) -> str:
    return f"{layer.path}/kernel"


def _births_after(births: Weights, spent: Spent, state: State) -> Weights:
    """Returns one layer's `Ledger.births`, once its spent units have been replaced."""
    redrawn, zeroed = masks_of(weights_of(state), [spent])
    counts, after = step_counts_of(state), {}
    for path, is_new in (redrawn | zeroed).items():
        if path in counts:
            before = births.get(path, 0)
            # If the array's count was reset after a birth, that birth no longer applies.
            before = jnp.where(before > counts[path], 0, before)
            after[path] = jnp.where(is_new, counts[path], before)
    return after


def _utility(layer: HiddenLayer, weights: Weights, inputs: Weights) -> Array:
    """Computes each unit's mean |activation| × mean |outgoing weight|, `(*members, units)`."""
    outgoing = []
    for link in layer.readers:
        kernel = jnp.abs(weights[f"{link.path}/kernel"]).swapaxes(-1, -2)
        outgoing.append(layer.at(link, kernel.reshape(*link.members, -1, kernel.shape[-1])))
    return jnp.abs(layer.activations(inputs)).mean(-2) * jnp.concatenate(outgoing, -2).mean(-2)


def _compensated_biases(weights: Weights, inputs: Weights, spent: list[Spent]) -> Weights:
    """Returns the biases by path, with the spent units' mean contribution added to them."""
    biases = {path: x for path, x in weights.items() if path.endswith("/bias")}
    for layer, units in spent:
        for link in (link for link in layer.readers if f"{link.path}/bias" in biases):
            kernel = weights[f"{link.path}/kernel"]
            kernel = kernel.reshape(*link.members, -1, *kernel.shape[-2:])
            lost = as_inputs(link, units, kernel.shape[-2]) * inputs[link.path].mean(-2)
            path = f"{link.path}/bias"
            biases[path] = biases[path] + jnp.einsum("...i,...kio->...o", lost, kernel)
    return biases


def _fresh_weights(weights: Weights, memory: Memory, key: Array) -> Weights:
    """Draws Gaussian kernels, since the layers' own initialisers are too slow for every update.

    Normalisation scales become 1, and all other arrays 0.
    """
    fresh = {path: jnp.full_like(x, path.endswith("/scale")) for path, x in weights.items()}
    for path, ledger in memory.items():
        fresh[path] = ledger.initial_scale * jax.random.normal(
            named_key(key, path), fresh[path].shape
        )
    return fresh
