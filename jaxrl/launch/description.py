"""An experiment's description, as config.json holds it, and how two of them are compared.

A folder may be older than a setting, a hyperparameter or an intervention's option. It then had the
default, so a value that is missing counts as that.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

from jaxrl.errors import UserError


def as_json(content: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `content` as it would be read back from JSON, with lists for tuples."""
    try:
        return dict(json.loads(json.dumps(content)))
    except TypeError as error:
        raise UserError(
            f"Hyperparameters must be numbers, text, or lists of them, to be recorded: {error}."
        ) from error


def defaults_of(*classes: type) -> dict[str, Any]:
    """Returns the defaults of these dataclasses' fields, as JSON would hold them."""
    fields = (field for cls in classes for field in dataclasses.fields(cls))
    return as_json({x.name: x.default for x in fields if x.default is not dataclasses.MISSING})


def departures(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values that differ from their defaults."""
    return {k: x for k, x in values.items() if k not in defaults or x != defaults[k]}


def differences(name: str, ours: Any, theirs: Any) -> Iterator[str]:
    """Yields a phrase for each difference between two values, which names the innermost key."""
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        for key in ours:
            yield from differences(f"{name}.{key}", ours[key], theirs[key])
    elif ours != theirs:
        yield f"{name} is {ours!r} here but {theirs!r} there"
