"""Errors that are the user's to fix. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the input. The message names the cause and the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str], hint: str = "") -> UserError:
    """The error for a misspelt `name`: it offers the nearest known one, else `hint` or them all."""
    spellings = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    nearest += sorted((x for x in spellings if x.startswith(f"{name.lower()}_")), key=len)
    if nearest:
        remedy = f"Did you mean {spellings[nearest[0]]!r}?"
    else:
        remedy = hint or f"Choose from: {', '.join(sorted(spellings.values()))}."
    return UserError(f"Unknown {kind} {name!r}. {remedy}")


def describe(error: BaseException) -> str:
    """An exception as `Type: message`."""
    return f"{type(error).__name__}: {error}"


def plural(count: int, noun: str) -> str:
    """Returns the count with its noun, as in "1 job" and "2,000 jobs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def name_seeds(seeds: Iterable[int]) -> str:
    """`seed 3`, or `seeds 3, 7`."""
    ordered = sorted(seeds)
    return f"seed{'s' * (len(ordered) != 1)} {', '.join(map(str, ordered))}"
