"""A program that was written against a release must keep working in every later one.

fixtures/interface.json has what has been released. A release adds to it, and takes nothing out:
python -m tests.test_interface
"""

import dataclasses
import importlib
import inspect
import json
import re

from jaxrl import cli, command_settings
from jaxrl.config import changed_defaults, packaged_configs
from jaxrl.settings import Settings
from tests.support import ROOT

RELEASED = ROOT / "tests" / "fixtures" / "interface.json"


def described(name, default):
    is_plain = isinstance(default, bool | int | float | str | tuple | dict | None)
    return f"{name}={default!r}" if is_plain else name


def parameters(function):
    """Those that may be given by position begin with that."""
    return [
        f"{number}:" * (x.kind is x.POSITIONAL_OR_KEYWORD) + described(name, x.default)
        for number, (name, x) in enumerate(inspect.signature(function).parameters.items())
        if name != "parent"  # flax's own
    ]


def members(cls):
    ours = (base for base in cls.__mro__ if base.__module__.startswith("jaxrl"))
    return sorted({name for base in ours for name in vars(base) if not name.startswith("_")})


def offered():
    found = {"commands": [*cli.COMMANDS], "configs": [*packaged_configs()]}
    for flags in (Settings, *vars(command_settings).values()):
        if dataclasses.is_dataclass(flags):
            found[f"flags of {flags.__name__}"] = [
                described(x.name, x.default) for x in dataclasses.fields(flags)
            ]
    for module in sorted(set(re.findall(r"\| `([\w.]+)` \|", (ROOT / "docs/api.md").read_text()))):
        found[module] = importlib.import_module(module).__all__
        for name in found[module]:
            value = getattr(importlib.import_module(module), name)
            if inspect.isfunction(value):
                found[f"{module}.{name}"] = parameters(value)
            elif inspect.isclass(value) and value.__module__.startswith("jaxrl"):
                found[f"{module}.{name}"] = entries = []
                if not (issubclass(value, BaseException) or getattr(value, "_is_protocol", False)):
                    entries += parameters(value)
                for member in members(value):
                    x = getattr(value, member, None)
                    entries += [f".{member}"]
                    if inspect.isroutine(x) and callable(x):
                        entries += [f".{member}({parameter})" for parameter in parameters(x)]
    return found


def is_listed_as_changed(owner, entry):
    """A default may change if the table has its earlier value, which old folders then keep."""
    entry = re.sub(r"^\d+:", "", entry)
    return any(
        owner.endswith(x.owner) and entry == described(x.key, x.before)
        for x in changed_defaults.CHANGES
    )


def test_all_that_was_released_is_still_offered():
    now, released = offered(), json.loads(RELEASED.read_text())
    assert "1:seed=None" in released["jaxrl.load_policy"]
    lost = []
    for owner, entries in released.items():
        for entry in set(entries) - set(now.get(owner, ())):
            place = entry.partition("=")[0] + "="
            is_in_place = any(x.startswith(place) for x in now.get(owner, ()))
            if not (is_in_place and is_listed_as_changed(owner, entry)):
                lost.append(f"{owner}: {entry}")
    assert lost == []


if __name__ == "__main__":
    before = json.loads(RELEASED.read_text())
    merged = before | {k: sorted({*before.get(k, ()), *x}) for k, x in offered().items()}
    lines = (f"{json.dumps(name)}: {json.dumps(entries)}" for name, entries in merged.items())
    RELEASED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
