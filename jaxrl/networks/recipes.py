"""Records what `Net.create` was given, so that a net can be remodelled once its name is known."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any, NamedTuple

import optax


class Recipe(NamedTuple):
    """A new net, with its optimiser and its module's example inputs."""

    net: Any
    optimizer: optax.GradientTransformation
    inputs: tuple[Any, ...]


_RECORDED: contextvars.ContextVar[list[Recipe]] = contextvars.ContextVar("recipes")


@contextlib.contextmanager
def recording_recipes() -> Iterator[list[Recipe]]:
    """Yields a list, which receives the recipe of each net that is created meanwhile."""
    recipes: list[Recipe] = []
    token = _RECORDED.set(recipes)
    try:
        yield recipes
    finally:
        _RECORDED.reset(token)


def record_recipe(recipe: Recipe) -> None:
    _RECORDED.get([]).append(recipe)
