"""The marks with which a config says that a value varies. A plain list never does."""

import ast
import dataclasses
import hashlib
import math
import re
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

from jaxrl.errors import UserError, describe


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Not a tuple or a list, so that nothing takes it for an ordinary value."""

    kind: str
    values: tuple[Any, ...]
    labels: tuple[str, ...] = ()  # of variants

    @property
    def is_random(self) -> bool:
        return self.kind not in ("grid", "variants")

    def draw(self, seed: int, key: str, number: int) -> Any:
        """It depends on nothing else, so more draws, or more keys, change none that were made."""
        digest = hashlib.sha256(repr((seed, key, number)).encode()).digest()
        share = int.from_bytes(digest[:6]) / 2**48
        if self.kind == "choice":
            return self.values[int(share * len(self.values))]
        low, high = self.values
        value = (
            low + share * (high - low) if self.kind == "uniform" else low * (high / low) ** share
        )
        # Rounded, since machines differ in a power's last bit, and a folder keeps its values.
        roundings = (float(f"{value:.{digits}g}") for digits in (6, 9, 12))
        return next((x for x in roundings if low <= x < high), low)


def grid(*values: Any) -> Sweep:
    """Every one of the values, crossed with every other grid."""
    return Sweep("grid", _listed("grid", values))


def variants(**named: Mapping[str, Any]) -> Sweep:
    """A grid whose values are groups of keys, which may hold sweeps. Its own key only names it."""
    if not named or not all(hasattr(keys, "keys") for keys in named.values()):
        raise UserError('variants takes named dicts, as in variants(td3=dict(algo="td3")).')
    return Sweep("variants", tuple(map(dict, named.values())), tuple(named))


def choice(*values: Any) -> Sweep:
    """One of the values in each draw of a random search. Dicts set several keys together."""
    return Sweep("choice", _listed("choice", values))


def uniform(low: float, high: float) -> Sweep:
    """A number from `low` up to, but not including, `high` in each draw."""
    if not _rise_from(-math.inf, low, high):
        raise UserError(f"uniform({low!r}, {high!r}) needs a lower and then a higher number.")
    return Sweep("uniform", (float(low), float(high)))


def log_uniform(low: float, high: float) -> Sweep:
    """The same, but uniform in the logarithm."""
    if not _rise_from(0, low, high):
        raise UserError(f"log_uniform({low!r}, {high!r}) needs two rising numbers above 0.")
    return Sweep("log_uniform", (float(low), float(high)))


def _rise_from(floor: float, low: Any, high: Any) -> bool:
    return (
        isinstance(low, Real)
        and isinstance(high, Real)
        and floor < float(low) < float(high) < math.inf
    )


def _listed(kind: str, values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values or (len(values) == 1 and isinstance(values[0], list | range)):
        raise UserError(f"{kind} takes its values one by one: {kind}(1, 2), or {kind}(*values).")
    if any(isinstance(value, Sweep) for value in values):
        raise UserError(f"{kind} cannot hold another sweep. Use variants for that.")
    return values


_FROM_TEXT: dict[str, Any] = {x.__name__: x for x in (grid, choice, uniform, log_uniform)}


def parsed(value: Any) -> Any:
    """Command-line text such as `grid(1, 8)` as a sweep, and anything else as it is."""
    call = isinstance(value, str) and re.fullmatch(r"\s*(\w+)\((.*?),?\s*\)\s*", value)
    if not (call and call[1] in _FROM_TEXT):
        return value
    try:
        return _FROM_TEXT[call[1]](*ast.literal_eval(f"[{call[2]}]"))
    except (ValueError, SyntaxError, TypeError) as error:
        problem = describe(error).partition(":")[0]
        raise UserError(
            f"Cannot read {value} ({problem}). Write it as Python, with quotes around text, as in "
            "\"grid('cheetah-run', 'walker-walk')\"."
        ) from error


def sweeps_in(values: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Sweep]]:
    """Each sweep with the keys that lead to it, which are several within `env_kwargs`."""
    for key, value in values.items():
        if isinstance(value, Sweep):
            yield (key,), value
        elif isinstance(value, Mapping):
            yield from (((key, *path), sweep) for path, sweep in sweeps_in(value))
