"""Sweeps mark the config values that a study varies. A plain list is never a sweep."""

import ast
import dataclasses
import hashlib
import math
import re
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

from jaxrl.errors import UserError
from jaxrl.fields import require_shallow


@dataclasses.dataclass(frozen=True)
class Sweep:
    """A config value that varies. It is no tuple or list, so it cannot pass for a plain value."""

    kind: str  # the name of the function that made it
    values: tuple[Any, ...]  # the values to choose from, or the two ends of a range
    labels: tuple[str, ...] = ()  # for variants, the name of each value

    @property
    def is_random(self) -> bool:
        return self.kind not in ("grid", "variants")

    def draw(self, seed: int, key: str, number: int) -> Any:
        """Returns the value of the config's `key` in draw `number` of a random search.

        The value depends only on the sweep and the arguments. Adding draws, or sweeping more keys,
        therefore changes no value that was already drawn.
        """
        digest = hashlib.sha256(repr((seed, key, number)).encode()).digest()
        share = int.from_bytes(digest[:6]) / 2**48
        if self.kind == "choice":
            return self.values[int(share * len(self.values))]
        low, high = self.values
        if self.kind == "uniform":
            value = low + share * (high - low)
        else:
            value = low * (high / low) ** share
        # Machines differ in the last bit of a power, and a folder refuses a changed value. So the
        # value is rounded, to the fewest of these digits that keep it in the range.
        roundings = (float(f"{value:.{digits}g}") for digits in (6, 9, 12))
        return next((x for x in roundings if low <= x < high), low)


def grid(*values: Any) -> Sweep:
    """Marks a config value that a study tries with each of `values`.

    A study with several grids runs every combination of their values.

    Args:
        *values: The values, one per argument, as in `grid(1, 8)`.

    Returns:
        A sweep, to use as a value in a study's config.

    Raises:
        UserError: If there are no values, they come as one list, or one is itself a sweep.
    """
    return Sweep("grid", _listed("grid", values))


def variants(**named: Mapping[str, Any]) -> Sweep:
    """Marks a grid in which each value sets several config keys together.

    The key that holds the sweep is only a name, and does not reach the runs' configs.

    Args:
        **named: A dict of config keys for each variant, as in `variants(td3=dict(algo="td3"))`. The
            dicts may hold further sweeps.

    Returns:
        A sweep, to use as a top-level value in a study's config.

    Raises:
        UserError: If there are no variants, or one is not a dict.
    """
    if not named or not all(hasattr(keys, "keys") for keys in named.values()):
        raise UserError('variants takes named dicts, as in variants(td3=dict(algo="td3")).')
    for keys in named.values():
        for key, value in dict(keys).items():
            require_shallow(str(key), value)
    return Sweep("variants", tuple(map(dict, named.values())), tuple(named))


def choice(*values: Any) -> Sweep:
    """Marks a config value that each draw of a random search picks from `values`.

    Args:
        *values: The equally likely values, one per argument. A dict sets several keys together,
            unless it is a schedule, or the swept key itself takes a dict.

    Returns:
        A sweep, to use as a value in a study's config.

    Raises:
        UserError: If there are no values, they come as one list, or one is itself a sweep.
    """
    return Sweep("choice", _listed("choice", values))


def uniform(low: float, high: float) -> Sweep:
    """Marks a config value that a random search draws uniformly from a range.

    Args:
        low: The lower end, which is included.
        high: The upper end, which is excluded.

    Returns:
        A sweep, to use as a value in a study's config.

    Raises:
        UserError: Unless both ends are finite numbers and `low < high`.
    """
    if not _rise_from(-math.inf, low, high):
        raise UserError(f"uniform({low!r}, {high!r}) needs a lower and then a higher number.")
    return Sweep("uniform", (float(low), float(high)))


def log_uniform(low: float, high: float) -> Sweep:
    """Marks a config value whose logarithm a random search draws uniformly.

    Args:
        low: The lower end of the value itself, which is included.
        high: The upper end, which is excluded.

    Returns:
        A sweep, to use as a value in a study's config.

    Raises:
        UserError: Unless both ends are finite numbers and `0 < low < high`.
    """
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
    for value in values:
        require_shallow(f"A value of {kind}", value)
    return values


_FROM_TEXT: dict[str, Any] = {x.__name__: x for x in (grid, choice, uniform, log_uniform)}


def parsed(value: Any) -> Any:
    """Turns command-line text such as `grid(1, 8)` into a sweep. Other values pass unchanged."""
    if not isinstance(value, str):
        return value
    call = re.fullmatch(r"\s*(\w+)\((.*?),?\s*\)\s*", value)
    if call is None or call[1] not in _FROM_TEXT:
        return value
    try:
        return _FROM_TEXT[call[1]](*ast.literal_eval(f"[{call[2]}]"))
    except (ValueError, SyntaxError, TypeError) as error:
        raise UserError(
            f"Cannot read {value} ({type(error).__name__}). Write it as Python, with quotes around "
            "text, as in \"grid('cheetah-run', 'walker-walk')\"."
        ) from error


def sweeps_in(values: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Sweep]]:
    """Yields each sweep in a config with its path of keys, such as `("env_kwargs", "speed")`."""
    for key, value in values.items():
        if isinstance(value, Sweep):
            yield (key,), value
        elif isinstance(value, Mapping):
            for path, sweep in sweeps_in(value):
                yield (key, *path), sweep
