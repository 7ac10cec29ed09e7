"""Errors that are the user's to fix, and helpers for wording messages."""

import difflib
import os
import sysconfig
import traceback
from collections.abc import Collection, Iterable
from pathlib import PurePath

# Names from papers that are spelt nothing like jaxrl's.
_SYNONYMS = dict.fromkeys(("replay_ratio", "utd", "utd_ratio"), "updates_per_step")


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
    if nearest := _nearest(name.lower(), spellings):
        remedy = f"Did you mean {spellings[nearest[0]]!r}?"
    else:
        remedy = hint or f"Choose from: {', '.join(sorted(spellings.values()))}."
    return UserError(f"Unknown {kind} {name!r}. {remedy}")


def _nearest(name: str, known: Collection[str]) -> list[str]:
    """Returns the known names that may be meant, the likeliest first."""
    synonym = _SYNONYMS.get(name.lstrip("-"))
    similar = difflib.get_close_matches(name, known)
    with_same_first_word = [x for x in known if similar and x.split("_")[0] == name.split("_")[0]]
    return [
        *(x for x in known if x.lstrip("-") == synonym),
        *difflib.get_close_matches(name, similar, cutoff=0.8),  # a typo
        *difflib.get_close_matches(name, with_same_first_word, cutoff=0.5),
        *similar,
        *sorted((x for x in known if x.startswith(f"{name}_")), key=len),
    ]


def is_environment(given: object) -> bool:
    """Returns whether `given` is an environment itself, and not its class or its factory."""
    return hasattr(given, "reset") and hasattr(given, "step") and not callable(given)


def not_a_maker(given: str) -> UserError:
    """Returns the error for an environment that was given in place of a way to make one."""
    return UserError(
        f"{given} is an environment that has been made already, but each seed needs one of its "
        "own. Give its id, its class, or a function that makes a new one at each call."
    )


def describe(error: BaseException, always_locate: bool = False) -> str:
    """Formats an exception as `Type: message (file, line 3: code)`.

    The place is the innermost line of the user's own code, and is always on the first line. If no
    such code ran, the line that raised is given only for an error without a message.

    Args:
        error: An exception that was caught.
        always_locate: Whether to give the line that raised in any case.
    """
    message = str(error).strip()
    first, newline, rest = message.partition("\n")
    text = f"{type(error).__name__}: {first}" if message else type(error).__name__
    if first.startswith("source code") and "null bytes" in first:  # Python's words for UTF-16
        text += "; if the file has another encoding, such as UTF-16, save it as UTF-8"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.line]
    places = [frame for frame in frames if not _is_library(frame.filename)]
    if not places and (always_locate or not message):
        places = frames
    if places:
        text += f" ({places[-1].filename}, line {places[-1].lineno}: {places[-1].line})"
    return text + newline + rest


def _is_library(filename: str) -> bool:
    """Returns whether a file belongs to jaxrl, to Python or to an installed package."""
    path = PurePath(filename)
    homes = os.path.dirname(__file__), sysconfig.get_path("stdlib")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(map(path.is_relative_to, homes))


def plural(count: int, noun: str) -> str:
    """Returns the count with its noun, as in "1 job" and "2,000 jobs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def name_seeds(seeds: Iterable[int]) -> str:
    """Formats seeds for a message, as in "seed 3" and "seeds 3, 7"."""
    ordered = sorted(seeds)
    noun = "seed" if len(ordered) == 1 else "seeds"
    return f"{noun} {', '.join(map(str, ordered))}"
