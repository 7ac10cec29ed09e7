"""Finds the user's own code from a `module:name` reference."""

import importlib
import importlib.util
import itertools
import os
import runpy
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError, describe, unknown_name

# A config file runs under a name with this prefix, so that it never replaces a real module.
_FROM_A_CONFIG = "<config> "


def search_working_directory() -> None:
    """Lets imports find modules in the working directory, as `python script.py` would."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    importlib.invalidate_caches()


def import_user_module(name: str) -> Any:
    """Imports an installed module, or one in the working directory."""
    search_working_directory()
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise UserError(
            f"Cannot import {name!r} ({describe(error)}). "
            f"It must be installed or lie in the working directory, {os.getcwd()}."
        ) from error


def import_extra(module: str, needed_by: str, package: str) -> Any:
    """Imports an optional dependency, which `pip install <package>` provides."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"{needed_by} needs `pip install {package}` ({error}).") from error


def lies_within(reference: str, folder: Path) -> bool:
    """Returns whether the code of `module:name` would come from `folder`, without importing it.

    A package that contains `folder` counts too, since both may have come in one archive. Code that
    is installed in the running Python's environment never counts, even if that lies inside
    `folder`.
    """
    search_working_directory()
    package = reference.partition(":")[0].partition(".")[0]
    try:
        found = importlib.util.find_spec(package) if package.isidentifier() else None
    except ValueError:  # a script's `__main__` has no spec
        return False
    if found is None:
        return False
    places = list(found.submodule_search_locations or ())
    if found.origin and found.has_location:
        places.append(found.origin)
    absolute = (Path(os.path.abspath(place)) for place in places)
    paths = [path for path in absolute if not path.is_relative_to(sys.prefix)]
    pairs = itertools.product(paths, (folder, folder.resolve()))
    return any(path.is_relative_to(root) or root.is_relative_to(path) for path, root in pairs)


def is_users_own(reference: str, stored_in: Path | None) -> bool:
    """Returns whether a stored `module:name` is the user's own code, and so safe to call.

    Stored files may come from anyone. The module must lie in the working directory, and outside
    `stored_in`, the folder that named it.
    """
    return lies_within(reference, Path.cwd()) and not (
        stored_in and lies_within(reference, stored_in)
    )


def find_class(kind: str, name: str, built_in: Mapping[str, type], *bases: type) -> Any:
    """Returns the class that a built-in name or a `module:Class` reference stands for.

    Args:
        kind: What is being looked up, for error messages.
        name: A key of `built_in`, or `module:Class`.
        built_in: The built-in classes, by name.
        *bases: A user's class must derive from one of these.

    Raises:
        UserError: If the name is unknown, cannot be imported, or is not a suitable class.
    """
    if ":" not in name:
        if name not in built_in:
            raise unknown_name(kind, name, built_in)
        return built_in[name]
    cls = load_object(name)
    if not (isinstance(cls, type) and issubclass(cls, bases)):
        names = (".".join([*x.__module__.split(".")[:2], x.__name__]) for x in bases)
        raise UserError(f"{kind} {name!r} must be a subclass of {' or '.join(names)}.")
    return cls


def run_config_file(path: Path) -> dict[str, Any]:
    """Runs a config file and returns its global names.

    Classes and functions that the file defines carry its module path relative to the working
    directory, so that `reference_to` can name them.
    """
    search_working_directory()
    module = ".".join(Path(os.path.relpath(path)).with_suffix("").parts)
    return runpy.run_path(str(path), run_name=_FROM_A_CONFIG + module)


def reference_to(own: Any) -> str:
    """Returns the `module:name` by which workers and later launches find a class or a function.

    Raises:
        UserError: If it has no importable name, as a lambda or a nested class has none.
    """
    module = getattr(own, "__module__", "").removeprefix(_FROM_A_CONFIG)
    name = getattr(own, "__qualname__", f"A {type(own).__name__}")
    package = ".".join(module.split(".")[:2])
    # Seen from the parent of a clone called jaxrl, a config's path looks like a module of the
    # library, but cannot be imported as one.
    is_hidden = package.startswith("jaxrl.") and package not in sys.modules
    if is_hidden or not all(map(str.isidentifier, (*module.split("."), name))):
        raise UserError(
            f"{name} cannot be found again by name. Define it with class or def, at the top of a "
            "module that is installed or in the working directory."
        )
    if module.startswith("jaxrl.") and getattr(sys.modules[package], name, None) is own:
        module = package  # the public name, which stays when files move
    return f"{module}:{name}"


def references_in(value: Any) -> Iterator[str]:
    """Yields each string with a colon in a config value, at any depth: it may be `module:name`."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from references_in(item)
    elif isinstance(value, str) and ":" in value:
        yield value


def load_object(reference: str) -> Any:
    """Imports and returns the object that `module:name` refers to, or raises a `UserError`."""
    module_name, _, name = reference.partition(":")
    module = import_user_module(module_name)
    if module_name == "__main__" and not hasattr(module, name):
        raise UserError(
            f"{name} was defined in a script or a notebook, and only that can use it. Define or "
            f"import {name} in this one first."
        )
    if not hasattr(module, name):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise unknown_name(f"name in module {module_name}:", name, public)
    return getattr(module, name)
