"""optax's optimisers by name."""

import inspect

import jax
import optax

from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import Choice, kind_and_options
from jaxrl.types import Array

# Their updates need more than gradients and weights.
_NEED_THE_LOSS = ("lbfgs", "polyak_sgd")


def optimizer_names() -> list[str]:
    functions = inspect.getmembers(optax, inspect.isfunction)
    aliases = (name for name, x in functions if x.__module__ == optax.adam.__module__)
    return [name for name in aliases if name not in _NEED_THE_LOSS]


def make_optimizer(
    choice: Choice, learning_rate: Array, weight_decay: Array | None = None
) -> optax.GradientTransformation:
    """`weight_decay` is decoupled, so it makes Adam into AdamW. It spares scalars such as log α."""
    name, options = kind_and_options(choice, "adam")
    if name not in optimizer_names():
        raise unknown_name("optimizer", name, optimizer_names())
    known = inspect.signature(getattr(optax, name)).parameters.keys() - {"learning_rate"}
    for option in options.keys() - known:
        raise unknown_name(f"option of {name}", option, known)
    try:
        optimizer = getattr(optax, name)(learning_rate, **options)
    except (TypeError, ValueError) as error:
        raise UserError(f"The optimizer {name} cannot be made from {options}: {error}") from error
    if weight_decay is None:
        return optimizer

    def decay(update: Array, weights: Array) -> Array:
        return update - learning_rate * weight_decay * weights if weights.ndim else update

    return optax.chain(optimizer, optax.stateless(lambda *trees: jax.tree.map(decay, *trees)))
