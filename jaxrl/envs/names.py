"""Finds the function that makes an environment, from the environment's name."""

import functools
import pkgutil
import re
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.envs import atari, control_suite, neorl, scrambled, speed_tasks
from jaxrl.errors import UserError, is_environment, not_a_maker, unknown_name
from jaxrl.system.plugins import import_extra, import_user_module, load_object

# jaxrl's own environments by name. Each is imported only when it is chosen, since it may need JAX.
ENVIRONMENTS = {
    "sokoban": "jaxrl.envs.sokoban:Sokoban",
}

_FORMS = "Use domain-task (cheetah-run), a Gymnasium id (Pendulum-v1) or module:factory."


def find_factory(name: str, kwargs: Mapping[str, Any], has_pixels: bool) -> Callable[..., Any]:
    """Returns the factory that an environment's name stands for."""
    if is_environment(name):
        raise not_a_maker(f"The {type(name).__name__} that was given")
    if name.startswith(scrambled.PREFIX):
        own_name = name.removeprefix(scrambled.PREFIX)
        if has_pixels or own_name.startswith(scrambled.PREFIX):
            remedy = "--pixels" if has_pixels else f"one {scrambled.PREFIX}"
            raise UserError(f"{name} mixes another environment's flat vectors. Leave out {remedy}.")
        return functools.partial(scrambled.make, find_factory(own_name, kwargs, has_pixels))
    if atari.is_game(name) and has_pixels:
        return atari.find(name)
    # A program that has imported ale_py gets Gymnasium's version, as with any id that it registers.
    if name.startswith("ALE/") and not _is_registered(name):
        if "obs_type" not in kwargs:  # which asks for Gymnasium's version, as for the game's RAM
            raise UserError(
                f"{name} is played from its screen. Give {atari.PROTOCOL}. For Gymnasium's own "
                f"version, with flat observations, write ale_py:{name}."
            )
        import_extra("ale_py", "Atari", package="ale-py")
    if ":" in name:
        module, _, member = name.partition(":")
        if member.isidentifier():
            factory = load_object(name)
            if is_environment(factory):
                raise not_a_maker(name)
            if not callable(factory):
                raise UserError(f"{name} must be a function or class that makes an environment.")
            return factory
        import_user_module(module)  # Gymnasium's own form, module:Id-v0
        name = member
    if name in ENVIRONMENTS:
        return pkgutil.resolve_name(ENVIRONMENTS[name])
    if name in speed_tasks.NAMES:
        return functools.partial(speed_tasks.load, name)
    if name.startswith(neorl.PREFIX):
        if has_pixels:
            raise UserError("NeoRL's simulators draw no pictures. Leave out --pixels.")
        return neorl.find(name)
    library, _, task = name.partition("/")
    if library in ("gymnax", "playground"):
        from jaxrl.envs import jax_libraries

        return jax_libraries.find(library, task)
    if not re.search(r"-v\d+$", name) and name in control_suite.task_names():
        return functools.partial(control_suite.load, name)

    import gymnasium

    if name in gymnasium.registry:
        # Pass the spec, since a worker would not know an id that the user's script registered.
        return functools.partial(gymnasium.make, gymnasium.spec(name))
    known = [*gymnasium.registry, *control_suite.task_names(), *ENVIRONMENTS]
    known += [*speed_tasks.NAMES, *neorl.NAMES]
    if task in known:  # the prefix may be misspelt
        known.append(scrambled.PREFIX + task)
    error = unknown_name("environment", name, known, hint=_FORMS)
    if re.search(r"-v\d+$", name):
        raise UserError(f"{error} If a module registers it, write module:{name}.")
    raise error


def is_gymnasium_id(factory: Any) -> bool:
    """Returns whether a factory of `find_factory`, with any arguments added, is Gymnasium's own."""
    import gymnasium

    return getattr(factory, "func", None) is gymnasium.make


def _is_registered(name: str) -> bool:
    import gymnasium

    return name in gymnasium.registry
