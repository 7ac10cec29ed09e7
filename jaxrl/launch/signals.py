"""Turns SIGINT, SIGTERM and their like into a request to save and stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

from jaxrl.system.processes import STOP_SIGNALS

# A scheduler and each wrapper, such as `timeout`, may all pass on the same SIGTERM.
ECHO_SECONDS = 0.2


class Interrupted(KeyboardInterrupt):
    """Raised when a signal has stopped training, after all runs have been saved.

    Attributes:
        signal_number: The first stop signal that arrived.
        results: What `train` or `run_study` would have returned, up to the stop.
    """

    def __init__(self, signal_number: int, results: Any) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}")
        self.signal_number = signal_number
        self.results = results


@contextlib.contextmanager
def collected_signals(impatient: bool) -> Iterator[list[int]]:
    """Yields a list to which stop signals are added.

    If `impatient`, a third Ctrl-C raises `KeyboardInterrupt`, and a third SIGTERM `SystemExit`.
    Two are not enough, because `timeout` and some launchers deliver each signal twice.
    """
    received: list[int] = []
    terminations: list[float] = []  # when each SIGTERM came, without its echoes

    def collect(number: int, _frame: Any) -> None:
        received.append(number)
        if impatient and received.count(signal.SIGINT) >= 3:
            raise KeyboardInterrupt
        if impatient and number == signal.SIGTERM:
            now = time.monotonic()
            if not terminations or now - terminations[-1] > ECHO_SECONDS:
                terminations.append(now)
            if len(terminations) >= 3:
                raise SystemExit(128 + number)

    # Python lets only the main thread handle signals.
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, collect) for number in numbers if _is_ours(number)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)


def stopping_note(number: int) -> str:
    """Returns what to tell the user when a stop signal arrives."""
    if number == signal.SIGINT:
        return "Saving and stopping. Press Ctrl-C twice more to leave at once."
    if number == signal.SIGTERM:
        return "Saving and stopping. Send SIGTERM twice more to leave at once."
    return "Saving and stopping."


def _is_ours(number: int) -> bool:
    """Whether to handle a signal. nohup or the user's own handler may claim the less usual ones."""
    return number in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(number) == signal.SIG_DFL
