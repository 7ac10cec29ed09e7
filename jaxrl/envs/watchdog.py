"""Decides when a call to a simulator has hung, says so, and ends such a call in this process."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from jaxrl.envs.beacon import Beacon
from jaxrl.errors import UserError
from jaxrl.system.console import note

SECONDS_BEFORE_A_NOTE = 20.0
# After a stop signal. Slurm kills a job 30 seconds after SIGTERM, and the others have yet to save.
SECONDS_WHEN_STOPPING = 10.0
# A worker's parent waits this much longer, since the worker's own `watchdog` loses less.
PARENTS_MARGIN = 5.0
_POLL_SECONDS = 0.25


class Hung(BaseException):
    """Raised inside a call that has hung. An environment's `except Exception` does not catch it.

    The message continues "Its environment ...".
    """


class Watch:
    """Times the calls that a `Beacon` shows.

    Waits are added up instead of reading the clock, so a suspended job does not count as hung.
    """

    def __init__(
        self,
        beacon: Beacon,
        timeout: float,
        should_stop: Callable[[], bool] = lambda: False,
        margin: float = 0.0,
        tell: Callable[[str], None] = note,
    ) -> None:
        """Begins to watch.

        Args:
            beacon: Shows the calls.
            timeout: The seconds after which a call has hung, or 0 for never.
            should_stop: Whether the job has been asked to stop, which shortens the wait.
            margin: Seconds to add to either limit.
            tell: Is given a note when a call takes unusually long.
        """
        self.beacon = beacon
        self.call = 0  # the beacon's count at the last look
        self._timeout, self._should_stop, self._margin = timeout, should_stop, margin
        self._tell = tell
        self._seconds = self._longest_answered = self._since_the_stop = 0.0
        self._when_stopping = SECONDS_WHEN_STOPPING

    def verdict(self, waited: float) -> str | None:
        """Returns why the present call counts as hung, or None. `waited` is since the last look."""
        call, self.call = self.call, self.beacon.calls
        if call != self.call or not self.beacon.running():
            self._longest_answered, self._seconds = max(self._longest_answered, self._seconds), 0.0
            return None
        before, self._seconds = self._seconds, self._seconds + waited
        seconds, unusual = self._seconds - self._margin, 2 * self._longest_answered
        if 0 < self._timeout <= seconds:
            self._seconds = 0.0
            return f"hung: it gave no answer for {self._timeout:g} seconds (--env_timeout)"
        self._since_the_stop += waited if self._should_stop() else 0
        # The margin counts from the stop too, since the call may be far older than that.
        if self._since_the_stop > self._margin and seconds >= max(self._when_stopping, unusual):
            # Simulators often hang together, and the full wait for each would add up.
            self._seconds, self._when_stopping = 0.0, SECONDS_WHEN_STOPPING / 10
            return f"hung: it had given no answer for {seconds:.0f} seconds when training stopped"
        if before < max(SECONDS_BEFORE_A_NOTE, unusual) <= self._seconds:
            limit = f"after {self._timeout:g} seconds" if self._timeout else "only on a stop signal"
            self._tell(
                f"A simulator has given no answer for {self._seconds:.0f} seconds, and training "
                f"waits for it. It counts as hung {limit} (--env_timeout)."
            )
        return None


@contextlib.contextmanager
def watchdog(watch: Watch, in_this_thread: bool = True) -> Iterator[None]:
    """Watches from a thread, and raises `Hung` inside a call that has hung.

    It does so with a signal, which ends a sleep, a wait for a socket or a lock, or a loop in
    Python. It cannot end a loop in native code, nor a call outside the main thread.

    Args:
        watch: Times the calls.
        in_this_thread: Whether the calls are made by the thread that enters this context.
    """
    can_end_calls = in_this_thread and threading.current_thread() is threading.main_thread()
    verdicts: dict[int, str] = {}  # by call
    closed = threading.Event()

    def end_the_call(_number: int, _frame: Any) -> None:
        reason = verdicts.pop(watch.beacon.calls, None)  # None if it has just been answered
        if reason and not sys.gettrace():  # a call that waits in a debugger has not hung
            raise Hung(reason)

    def keep_watch() -> None:
        while not closed.wait(_POLL_SECONDS):
            reason = watch.verdict(_POLL_SECONDS)
            if reason and can_end_calls:
                verdicts[watch.call] = reason
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
            elif reason:
                note(
                    f"A simulator {reason}, in a thread that cannot be stopped. Leave with three "
                    "stop signals, and resume with --env_workers 1."
                )
                return

    previous = signal.signal(signal.SIGURG, end_the_call) if can_end_calls else None
    thread = threading.Thread(target=keep_watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        closed.set()
        thread.join()
        if can_end_calls:
            signal.signal(signal.SIGURG, previous or signal.SIG_DFL)


@contextlib.contextmanager
def refusing_a_hang(env_name: str, timeout: float) -> Iterator[None]:
    """Raises `UserError` if the block, which tries an environment out, takes `timeout` seconds."""
    beacon = Beacon()
    beacon.announce(0)
    try:
        # The margin is for the imports that go with making the first environment.
        with watchdog(Watch(beacon, timeout, margin=PARENTS_MARGIN)):
            yield
    except Hung as hang:
        raise UserError(
            f"When it was made and tried out, environment {env_name} {hang}. To see where it "
            "waits, make it in Python and press Ctrl-C. If it is only slow, raise --env_timeout."
        ) from hang
