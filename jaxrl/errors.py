"""Errors that are the user's to fix, and helpers for wording messages."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the user's input. The message names the cause and the remedy.

    The command line prints it without a traceback.
    """


def unknown_name(kind: str, name: str, known: Iterable[str], hint: str = "") -> UserError:
    """Returns the error for a misspelt name, which suggests the nearest known one.

    Args:
        kind: What the name should have been, such as "optimizer".
        name: The name that the user gave.
        known: The valid names.
        hint: What to say if no valid name is near. By default, the message lists them all.
    """
    spellings = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    nearest += sorted((x for x in spellings if x.startswith(f"{name.lower()}_")), key=len)
    if nearest:
        remedy = f"Did you mean {spellings[nearest[0]]!r}?"
    else:
        remedy = hint or f"Choose from: {', '.join(sorted(spellings.values()))}."
    return UserError(f"Unknown {kind} {name!r}. {remedy}")


def describe(error: BaseException) -> str:
    """Formats an exception as `Type: message`."""
    return f"{type(error).__name__}: {error}"


def plural(count: int, noun: str) -> str:
    """Returns the count with its noun, as in "1 job" and "2,000 jobs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def name_seeds(seeds: Iterable[int]) -> str:
    """Formats seeds for a message, as in "seed 3" and "seeds 3, 7"."""
    ordered = sorted(seeds)
    noun = "seed" if len(ordered) == 1 else "seeds"
    return f"{noun} {', '.join(map(str, ordered))}"
