"""An experiment's description, as config.json holds it, and how two of them are compared.

A folder may be older than a setting, a hyperparameter or an intervention's option. A value that is
missing counts as the first default that its field had.
"""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

from jaxrl.config.changed_defaults import first_defaults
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
    """Returns the first defaults of these dataclasses' fields, as JSON would hold them."""
    defaults: dict[str, Any] = {}
    for cls in classes:
        fields = dataclasses.fields(cls)
        defaults |= {x.name: x.default for x in fields if x.default is not dataclasses.MISSING}
        defaults |= first_defaults(cls)
    return as_json(defaults)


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
