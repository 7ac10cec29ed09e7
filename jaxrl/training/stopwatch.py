"""The seconds that a stack spends in each phase."""

import collections
import contextlib
import time
from collections.abc import Iterator


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = collections.defaultdict(float)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.seconds[name] += time.monotonic() - began

    def timing(self, name: str, work: Iterator[None]) -> Iterator[None]:
        """Runs `work` as a phase, without counting the time for which it has yielded."""
        while True:
            with self.phase(name):
                has_ended = next(work, True)
            if has_ended:
                return
            yield

    def take(self) -> dict[str, float]:
        """Returns each phase's seconds since the last call, and starts again from 0."""
        seconds, self.seconds = self.seconds, collections.defaultdict(float)
        return seconds
