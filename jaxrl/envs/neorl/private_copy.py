"""Imports NeoRL's code afresh for each environment, where nothing else in the process sees it.

That code needs the old `gym` and `np.float`, and draws from the global random generators. Patching
those, even for the length of a call, would reach other threads. So its modules get an `__import__`
of their own, which hands them stand-ins, and they stay out of `sys.modules`.
"""

import builtins
import functools
import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np


def module_with(module: ModuleType, **changes: Any) -> ModuleType:
    """Returns a shallow copy of a module, with some other attributes."""
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module), **changes)
    return copy


def _box(low: Any, high: Any, shape: Any = None, dtype: Any = np.float32) -> gymnasium.spaces.Box:
    # Gymnasium would warn of each bound that it has to round.
    return gymnasium.spaces.Box(dtype(low), dtype(high), shape, dtype)


_OLD_GYM = SimpleNamespace(
    Env=gymnasium.Env,
    spaces=module_with(gymnasium.spaces, Box=_box),
    utils=gymnasium.utils,
    logger=SimpleNamespace(set_level=lambda level: None),
)


class PrivateCopy:
    """The modules of one package, imported afresh for one environment.

    Args:
        package: The package's folder.
        stand_ins: What the package gets when it imports a module of one of these names.
    """

    def __init__(self, package: Path, stand_ins: Mapping[str, Any]) -> None:
        self._package, self._stand_ins = package, stand_ins
        self._modules: dict[str, ModuleType] = {}
        self._builtins = vars(builtins) | {"__import__": self._import}

    def module(self, name: str) -> ModuleType:
        """Returns a module of the package by its full name, and runs it if it is new."""
        parent_name, _, last = name.rpartition(".")
        parent = self.module(parent_name) if parent_name else None
        if name not in self._modules:
            place = self._package.parent.joinpath(*name.split("."))
            file = place / "__init__.py" if place.is_dir() else place.with_suffix(".py")
            module = self._modules[name] = ModuleType(name)
            module.__file__, module.__package__ = str(file), name if place.is_dir() else parent_name
            vars(module)["__builtins__"] = self._builtins
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
            if parent:
                setattr(parent, last, module)
        return self._modules[name]

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        if level:
            name = importlib.util.resolve_name("." * level + name, globals["__package__"])
        top, *inner = name.split(".")
        if top == "gym":
            return functools.reduce(getattr, inner, _OLD_GYM) if fromlist else _OLD_GYM
        if top != self._package.name:
            real = builtins.__import__(name, fromlist=fromlist or ())
            return self._stand_ins.get(real.__name__, real)
        module = self.module(name)
        for member in fromlist or ():
            if member != "*" and not hasattr(module, member):
                self.module(f"{name}.{member}")
        return module if fromlist else self.module(top)
