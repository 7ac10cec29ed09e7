"""Output that cannot stop training, although its reader may go: Ctrl-C also ends a `| tee`."""

import os
import sys
from typing import Any, TextIO

import tqdm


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


def note(text: str) -> None:
    """A line on standard error, above any progress bar."""
    tqdm.tqdm.write(text, file=Forgiving(sys.stderr))


def show(text: str) -> None:
    """A line on standard output."""
    Forgiving(sys.stdout).write(f"{text}\n")
