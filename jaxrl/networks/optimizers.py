"""Builds the optimiser that a config names."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import Choice, Fraction, kind_and_options, such_that
from jaxrl.types import Array

Decay = Annotated[Fraction, such_that(lambda x: x < 1, "below 1")]  # of a moving average

# Optimisers that need the value of the loss, or a random key of their own.
_UNSUITED = ("lbfgs", "polyak_sgd", "noisy_sgd")


def adam(
    learning_rate: Array, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8
) -> optax.GradientTransformation:
    """Returns optax's Adam with a step count for each array, so that one can be reset alone.

    Through `with_births`, single weights can count from a later step than their array.
    """
    if not (0 <= b1 < 1 and 0 <= b2 < 1 and eps >= 0):
        raise ValueError("b1 and b2 must be 0 or more and below 1, and eps must be 0 or more")

    def init(params: Any) -> optax.ScaleByAdamState:
        counts = jnp.zeros(len(jax.tree.leaves(params)), jnp.int32)
        return optax.ScaleByAdamState(counts, *[optax.tree.zeros_like(params)] * 2)

    def update(
        grads: Any, state: Any, params: Any = None, births: Any = None, **_: Any
    ) -> tuple[Any, optax.ScaleByAdamState]:
        counts = state.count + 1
        means = optax.tree.update_moment(grads, state.mu, b1, 1)
        squares = optax.tree.update_moment(grads, state.nu, b2, 2)
        first, second = 1 - b1**counts, 1 - b2**counts

        def direction(number: int, mean: Array, square: Array) -> Array:
            return mean / first[number] / (jnp.sqrt(square / second[number]) + eps)

        def direction_by_age(number: int, mean: Array, square: Array, birth: Array) -> Array:
            # If the array's count was reset after a birth, that birth no longer applies.
            age = counts[number] - jnp.where(birth < counts[number], birth, 0)
            # Written with exp, since a power for each weight is not vectorised on a CPU.
            first, second = (1 - jnp.exp(age * jnp.log(decay)) for decay in (b1, b2))
            return mean / first / (jnp.sqrt(square / second) + eps)

        numbers = jax.tree.unflatten(jax.tree.structure(grads), range(len(counts)))
        if births is None:
            directions = jax.tree.map(direction, numbers, means, squares)
        else:
            directions = jax.tree.map(direction_by_age, numbers, means, squares, births)
        return directions, optax.ScaleByAdamState(counts, means, squares)

    scaling: Any = optax.GradientTransformationExtraArgs(init, update)
    return optax.chain(scaling, optax.scale_by_learning_rate(learning_rate))


def with_births(
    optimizer: optax.GradientTransformation, births: Any
) -> optax.GradientTransformation:
    """Has `adam` correct each weight's moments by the steps since that weight's birth.

    Args:
        optimizer: An optimiser that contains `adam`. Any other is unaffected.
        births: A tree like the weights. Each leaf broadcasts to its array, and holds the array's
            step count when each weight's moments were last set to zero.
    """
    update = optax.with_extra_args_support(optimizer).update
    return optax.GradientTransformation(optimizer.init, functools.partial(update, births=births))


def step_counts(opt_state: Any) -> Array | None:
    """Returns `adam`'s step count for each array, `(arrays,)`, or None for another optimiser."""

    def is_adam(node: Any) -> bool:
        return isinstance(node, optax.ScaleByAdamState)

    states = filter(is_adam, jax.tree.leaves(opt_state, is_leaf=is_adam))
    return next((state.count for state in states if jnp.ndim(state.count) == 1), None)


def optimizer_names() -> list[str]:
    """Returns the names of the optax optimisers that a config may choose."""
    functions = inspect.getmembers(optax, inspect.isfunction)
    aliases = (name for name, x in functions if x.__module__ == optax.adam.__module__)
    return [name for name in aliases if name not in _UNSUITED]


def with_b1(choice: Choice, b1: float | None) -> Choice:
    """Returns the choice of optimiser with another β₁, unless that is None or it has no β₁."""
    name, options = kind_and_options(choice, "adam")
    if b1 is None or "b1" not in inspect.signature(_maker(name)).parameters:
        return choice
    return {"kind": name, **options, "b1": b1}


def _maker(name: str) -> Callable[..., optax.GradientTransformation]:
    if name not in optimizer_names():
        raise unknown_name("optimizer", name, optimizer_names())
    return adam if name == "adam" else getattr(optax, name)


def make_optimizer(
    choice: Choice,
    learning_rate: Array,
    weight_decay: Array | None = None,
    decays_biases: bool = True,
) -> optax.GradientTransformation:
    """Builds an optimiser by name.

    Args:
        choice: The name of an optax optimiser, or a dict of its options with the name under "kind".
        learning_rate: A scalar, which may be traced.
        weight_decay: The strength of decoupled weight decay, which turns Adam into AdamW. Scalar
            weights, such as the log temperature, do not decay.
        decays_biases: Whether arrays with one axis, such as biases, decay too.

    Raises:
        UserError: If the name or an option is unknown, or the optimiser rejects a value.
    """
    name, options = kind_and_options(choice, "adam")
    make = _maker(name)
    known = inspect.signature(make).parameters.keys() - {"learning_rate"}
    if unknown := options.keys() - known:
        raise unknown_name(f"option of {name}", min(unknown), known)
    try:
        optimizer = make(learning_rate, **options)
    except (TypeError, ValueError) as error:
        raise UserError(f"The optimizer {name} cannot be made from {options}: {error}") from error
    if weight_decay is None:
        return optimizer

    def decay(update: Array, weights: Array) -> Array:
        decays = weights.ndim >= (1 if decays_biases else 2)
        return update - learning_rate * weight_decay * weights if decays else update

    return optax.chain(optimizer, optax.stateless(lambda *trees: jax.tree.map(decay, *trees)))
