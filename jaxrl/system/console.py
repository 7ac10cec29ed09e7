"""Output that cannot stop training, although its reader may go: Ctrl-C also ends a `| tee`."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

import tqdm

LOG_FILE_SECONDS = 30


class Forgiving:
    """A text stream that turns into the null device when it can no longer be written."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())

    def __eq__(self, other: object) -> bool:
        # tqdm compares streams to know which bars a message must make room in.
        return self._stream == getattr(other, "_stream", other)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _WholeLines:
    """Gives each drawing of a bar a line of its own, for a log file."""

    def write(self, text: str) -> None:
        if text.strip():
            Forgiving(sys.stderr).write(f"{text.strip()}\n")

    def flush(self) -> None: ...


class _Bar(tqdm.tqdm):
    monitor_interval = 0  # our bars need no watching thread, which would rule out forking


def progress_bar(shown: bool, **options: Any) -> tqdm.tqdm:
    """On standard error. Where that is no terminal it is drawn seldom, or it would fill a log."""
    if sys.stderr.isatty():
        return _Bar(
            disable=not shown,
            file=Forgiving(sys.stderr),
            dynamic_ncols=True,
            mininterval=0.2,
            miniters=0,
            **options,
        )
    return _Bar(
        disable=not shown,
        file=_WholeLines(),
        mininterval=LOG_FILE_SECONDS,
        maxinterval=math.inf,
        miniters=0,
        **options,
    )


def note(text: str) -> None:
    """A line on standard error, above any progress bar."""
    tqdm.tqdm.write(text, file=Forgiving(sys.stderr))


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Drops the notes that are made within it."""
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
        yield


def printable(text: str) -> str:
    """`text` with escapes for control characters, so that a name cannot steer the terminal."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)


def aligned(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """A table whose first columns hold text, and whose others hold numbers."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [str.ljust] * text_columns + [str.rjust] * (len(widths) - text_columns)
    lines = (zip(sides, row, widths, strict=True) for row in cells)
    return "\n".join("  ".join(side(x, n) for side, x, n in line).rstrip() for line in lines)


def show(text: str) -> None:
    """A line on standard output."""
    Forgiving(sys.stdout).write(f"{text}\n")
