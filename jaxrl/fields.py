"""Checks and converts the values that users give for settings and hyperparameters.

A dataclass field's annotation gives both its type and its range, as in `tau: Fraction = 0.005`.
"""

import ast
import contextlib
import dataclasses
import functools
import itertools
import json
import math
import os
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar

import pydantic

from jaxrl.errors import UserError, describe, unknown_name

__all__ = [
    "Choice",
    "Count",
    "CountOrZero",
    "Finite",
    "Fraction",
    "Negative",
    "NonNegative",
    "Positive",
    "such_that",
]

T = TypeVar("T")
MOST_NESTING = 32  # levels of dicts and lists in one value


def such_that(holds: Callable[[Any], bool], requirement: str) -> pydantic.AfterValidator:
    """Makes a constraint for a field, as in `Annotated[int, such_that(is_even, "even")]`.

    Args:
        holds: Returns whether a value, already converted to the field's type, is allowed.
        requirement: Words that complete "it must be ..." in the error message.

    Returns:
        The constraint, to put in an `Annotated` type.
    """

    def check(value: Any) -> Any:
        if not holds(value):
            raise ValueError(f"it must be {requirement}")
        return value

    return pydantic.AfterValidator(check)


Finite = Annotated[float, such_that(math.isfinite, "finite")]
Fraction = Annotated[float, such_that(lambda x: 0 <= x <= 1, "between 0 and 1")]
Positive = Annotated[Finite, such_that(lambda x: x > 0, "above 0")]
Negative = Annotated[Finite, such_that(lambda x: x < 0, "below 0")]
NonNegative = Annotated[Finite, such_that(lambda x: x >= 0, "0 or more")]
Count = Annotated[int, such_that(lambda n: n >= 1, "1 or more")]
CountOrZero = Annotated[int, such_that(lambda n: n >= 0, "0 or more")]


def _is_json(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def _with_tuples(value: Any) -> Any:
    """Turns lists into tuples at any depth, so that a value is unchanged by a trip through JSON."""
    if isinstance(value, dict):
        return {key: _with_tuples(x) for key, x in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list | tuple) else value


def _names_a_kind(choice: Any) -> bool:
    return isinstance(choice, dict) or bool(re.fullmatch(r"[\w.:]+", choice))


Kwargs = Annotated[dict[str, Any], such_that(_is_json, "made of numbers, text, lists and dicts")]
# Chooses a part, such as a network: by its name, or by a dict of options with the name as "kind".
Choice = Annotated[
    str | Kwargs,
    such_that(_names_a_kind, "a name, module:Class, or a dict with a kind and its options"),
    pydantic.AfterValidator(_with_tuples),
]


def kind_and_options(choice: Choice, default: str) -> tuple[str, dict[str, Any]]:
    """Splits a `Choice` into its name, which is `default` if it has none, and its options."""
    options = {"kind": choice} if isinstance(choice, str) else dict(choice)
    return str(options.pop("kind", default)), options


def checked(cls: type[T], values: Mapping[str, Any], kind: str) -> T:
    """Instantiates a dataclass from `values`, after `checked_values` has converted them."""
    return cls(**checked_values(cls, values, kind))


def checked_values(cls: type, values: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """Converts values to the types of a dataclass's fields, and checks their ranges.

    Args:
        cls: The dataclass.
        values: Values for some of its fields. They may be text from the command line.
        kind: What an error message calls a field, such as "option".

    Returns:
        The converted values, under the same names.

    Raises:
        UserError: If a name is unknown, or a value does not fit its field.
    """
    annotations = typing.get_type_hints(cls, include_extras=True)
    defaults = {field.name: field.default for field in dataclasses.fields(cls)}
    for name, value in values.items():
        require_shallow(name, value)
        if name not in defaults:
            raise unknown_name(kind, name, defaults)
        if isinstance(value, str) and value == "" and defaults[name] is None:
            raise UserError(f"{name} cannot be empty. Give it a value, or leave it out.")
    return {name: _convert(name, value, annotations[name]) for name, value in values.items()}


def require_shallow(name: str, value: Any) -> None:
    """Refuses a value, or its text, that is nested too deeply to copy, compare or record."""
    if isinstance(value, str):
        steps = (1 if x in "([{" else -1 for x in re.findall(r"[][(){}]", value))
        is_too_deep = any(depth > MOST_NESTING for depth in itertools.accumulate(steps))
    else:
        level = [value]
        for _ in range(MOST_NESTING):
            # By identity, or a list that holds itself twice would double each level.
            level = list({id(inner): inner for x in level for inner in _members(x)}.values())
        is_too_deep = any(isinstance(x, dict | list | tuple) for x in level)
    if is_too_deep or name.count(".") > MOST_NESTING:
        raise UserError(
            f"{name.partition('.')[0]} contains itself, or is nested more than {MOST_NESTING} "
            "levels deep. Flatten it, or give the name of a file that holds it."
        )


def _members(value: Any) -> Iterable[Any]:
    if isinstance(value, list | tuple):
        return value
    return value.values() if isinstance(value, Mapping) else ()


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(annotation)  # slow to build, and a study needs it for every point


def _convert(name: str, value: Any, annotation: Any) -> Any:
    try:
        adapter = _adapter(annotation)
    except (pydantic.PydanticUserError, TypeError):  # a user's class may have a field of any type
        return value
    problems = []
    for reading in _readings(value):
        try:
            return _unless_misread(reading, adapter.validate_python(reading), name)
        except pydantic.ValidationError as error:
            problems.append(error.errors()[0])
    # Report a broken constraint if there is one, since that says more than a wrong type.
    telling = [problem for problem in problems if not problem["type"].endswith("_type")]
    in_range = [problem for problem in telling if problem["type"] == "value_error"]
    message = (in_range or telling or problems)[0]["msg"]
    message = message.removeprefix("Value error, ").replace("Input should", "it must")
    raise UserError(f"{name} cannot be {value!r}: {message}.")


def _readings(value: Any) -> list[Any]:
    """Lists what a value such as `1e6`, `64,64` or `None` may mean, the most literal first."""
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    if not isinstance(value, str):
        return [value] if isinstance(value, list | tuple) else [value, (value,)]
    if value.lower() in ("none", "null"):
        return [None, value]
    try:
        literal = ast.literal_eval(value.strip())
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        with contextlib.suppress(ValueError, RecursionError):
            if value.lstrip().startswith("{"):
                return [value, json.loads(value)]
        return [value, tuple(value.split(","))]
    return [value, literal, (literal,), tuple(value.split(","))]


def dict_in(value: Any) -> dict[Any, Any] | None:
    """Returns the dict that a value is, or that its text spells. Anything else gives None."""
    return next((dict(x) for x in _readings(value) if hasattr(x, "keys")), None)


def _unless_misread(given: Any, converted: Any, name: str) -> Any:
    """Returns `converted`, unless pydantic took True for 1, or a set for a sequence."""
    if isinstance(given, set | frozenset):
        raise UserError(f"{name} cannot be a set, which loses order and repeats. Use a tuple.")
    if isinstance(given, bool) and not isinstance(converted, bool):
        raise UserError(f"{name} cannot be {given}: it must be a number.")
    if isinstance(given, list | tuple) and isinstance(converted, list | tuple):
        for pair in zip(given, converted, strict=False):
            _unless_misread(*pair, name)
    return converted


def problem_in(error: Exception) -> str:
    """Explains in one line why a stored file could not be read, with the faulty key if known."""
    if not isinstance(error, pydantic.ValidationError):
        return describe(error).splitlines()[0]
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg'].removeprefix('Value error, ')}"
