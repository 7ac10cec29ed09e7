"""Console output that cannot stop training by failing.

The reader of the output may vanish: Ctrl-C also ends a `| tee`, while the runs still have to save.
"""

import contextlib
import math
import os
import sys
import unicodedata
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
    """A stream that puts each redraw of a progress bar on a line of its own, for a log file."""

    def write(self, text: str) -> None:
        if text.strip():
            Forgiving(sys.stderr).write(f"{text.strip()}\n")

    def flush(self) -> None: ...


class _Bar(tqdm.tqdm):
    monitor_interval = 0  # turns off tqdm's monitor thread, which would rule out forking


def progress_bar(shown: bool, **options: Any) -> tqdm.tqdm:
    """Returns a progress bar on standard error.

    If standard error is not a terminal, the bar is drawn only every `LOG_FILE_SECONDS`, so that it
    does not fill a log file.

    Args:
        shown: Whether to draw the bar at all.
        **options: Further arguments for `tqdm.tqdm`.
    """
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
    """Prints a line on standard error, above any progress bar."""
    tqdm.tqdm.write(text, file=Forgiving(sys.stderr))


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Discards what is written to `sys.stderr` inside the context, notes included."""
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
        yield


def printable(text: str) -> str:
    """Escapes the control characters in `text`, so that a name cannot steer the terminal."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)


def display_width(text: str) -> int:
    """Returns the width of text in Latin letters. A Chinese, Japanese or Korean one takes two."""
    return sum(2 if unicodedata.east_asian_width(x) in "WF" else 1 for x in text)


def aligned(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Formats rows as a table. The first `text_columns` are aligned left, and the rest right."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(display_width, column)) for column in zip(*cells, strict=True)]
    sides = [str.ljust] * text_columns + [str.rjust] * (len(widths) - text_columns)
    lines = []
    for row in cells:
        padded = (
            pad(cell, width + len(cell) - display_width(cell))
            for pad, cell, width in zip(sides, row, widths, strict=True)
        )
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def show(text: str) -> None:
    """Prints a line on standard output."""
    Forgiving(sys.stdout).write(f"{text}\n")
