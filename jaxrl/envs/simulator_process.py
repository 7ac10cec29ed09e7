"""A process that steps simulators: the parent's handle, and the code that the child runs.

Results travel through shared memory. The pipe only wakes the other side, and carries what is rare:
an environment's maker, an episode's seed, a crash.
"""

import collections
import contextlib
import functools
import mmap
import os
import select
from collections.abc import Callable, Mapping
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from jaxrl.envs.beacon import Beacon
from jaxrl.envs.vector import Crash, InProcess, board_layout
from jaxrl.envs.watchdog import Watch
from jaxrl.system.processes import Child, be_killed_with_parent
from jaxrl.types import Spec

_POLL_SECONDS = 0.5

News = tuple[dict[int, Crash], dict[int, Mapping[str, float]]]  # crashes and metrics


class Replay(NamedTuple):
    """An episode to be played again in a new process, and a way to check the replay."""

    seed: int
    actions: np.ndarray  # (steps, action_dim)
    known_steps: int  # the steps after which the episode gave `observation`; -1 if it gave none
    observation: np.ndarray


class ProcessLost(Exception):
    """The process has ended, or has been ended because it hung."""

    def __init__(self, reason: str, culprit: tuple[int, int] | None) -> None:
        super().__init__(reason)
        self.culprit = culprit  # the group and the environment that it was running, if any


def mapped(descriptor: int, layout: np.dtype) -> np.ndarray:
    """Returns the shared file as one writable record."""
    return np.ndarray((), layout, mmap.mmap(descriptor, layout.itemsize))


class SimulatorProcess:
    """The parent's handle on a simulator process, which answers requests in order.

    Each request is for one group of environments, and names the group by its number.
    """

    def __init__(
        self, timeout: float, niceness: int, may_fork: bool, should_stop: Callable[[], bool]
    ) -> None:
        """Starts the process. The arguments are those of `SimulatorPool`."""
        self._beacon = Beacon()
        self._watch = Watch(self._beacon, timeout, should_stop)
        main = functools.partial(_serve, self._beacon, niceness)
        # An environment that uses JAX must leave the accelerator's memory to the learner.
        self._child = Child(main, {"JAX_PLATFORMS": "cpu"}, [self._beacon.descriptor], may_fork)
        self._poller = select.poll()
        self._poller.register(self._child.connection, select.POLLIN)
        self._unanswered: collections.deque[int] = collections.deque()
        self._replies: dict[int, News] = {}

    def attach(self, group: int, spec: Spec, envs: int, own: np.ndarray, board: int) -> None:
        """Sends the process a group's `board`, an open file, and the indices `own` to run."""
        self.tell(group, "attach", spec, envs, own)
        with contextlib.suppress(ConnectionError):
            reduction.send_handle(self._child.connection, board, None)

    def tell(self, group: int, command: str, *arguments: Any) -> None:
        """Sends a command that has no reply."""
        self._child.send((group, command, arguments))

    def ask(self, group: int, command: str, *arguments: Any) -> None:
        """Sends a command whose reply `news` will wait for."""
        self._unanswered.append(group)
        self.tell(group, command, *arguments)

    def news(self, group: int) -> News:
        """Waits for the group's reply, if one is due. Raises `ProcessLost`."""
        while group in self._unanswered:
            reply = self._next_reply()
            self._replies[self._unanswered.popleft()] = reply
        return self._replies.pop(group, ({}, {}))

    def hang_up(self) -> None:
        """Lets the process close its environments and end, without waiting for that."""
        self._child.connection.close()

    def close(self) -> str:
        """Waits for the process to end, and returns words that say how it ended."""
        return self._child.close()

    def _next_reply(self) -> News:
        while not self._poller.poll(1000 * _POLL_SECONDS):
            if reason := self._watch.verdict(_POLL_SECONDS):
                self._child.kill()
                self.close()
                raise ProcessLost(reason, self._beacon.running())
        try:
            reply: News = self._child.connection.recv()
        except (EOFError, ConnectionError):
            reason = f"crashed: its process {self.close()}"
            raise ProcessLost(reason, self._beacon.running()) from None
        return reply


class _Group:
    """The environments of one group that this process runs. Methods are the commands it takes."""

    def __init__(self, board: int, announce: Any, spec: Spec, envs: int, own: np.ndarray) -> None:
        self._own, self._board = own, mapped(board, board_layout(spec, envs))
        os.close(board)
        self.envs = InProcess(spec, envs, announce, self._board)

    def reset(self, index: np.ndarray, seeds: np.ndarray) -> News:
        return self.envs.reset(index, seeds)[-2:]

    def step(self) -> News:
        self.envs.send(self._own[self._board["stepping"][self._own]], self._board["actions"])
        return self.envs.receive()[-2:]

    def replay(self, episodes: Mapping[int, Replay]) -> News:
        crashes: dict[int, Crash] = {}
        metrics: dict[int, Mapping[str, float]] = {}
        actions = np.zeros_like(self._board["actions"])
        for env, episode in episodes.items():
            index = np.array([env])
            steps = self.envs.reset(index, np.array([episode.seed]))
            for number in range(len(episode.actions) + 1):
                is_known = number == episode.known_steps and not steps.crashes
                if is_known and not np.array_equal(steps.observations[env], episode.observation):
                    steps.crashes[env] = Crash(
                        "was restarted when a process that it shared was lost, and did not "
                        "repeat its episode"
                    )
                if steps.crashes or number == len(episode.actions):
                    break
                actions[env] = episode.actions[number]
                self.envs.send(index, actions)
                steps = self.envs.receive()
            crashes |= steps.crashes
            metrics |= steps.metrics
        return crashes, metrics


def _serve(beacon: Beacon, niceness: int, connection: Connection) -> None:
    os.nice(niceness)
    be_killed_with_parent()
    groups: dict[int, _Group] = {}
    try:
        while True:
            group, command, arguments = connection.recv()
            if command == "attach":
                board = reduction.recv_handle(connection)
                announce = functools.partial(beacon.announce, group=group)
                groups[group] = _Group(board, announce, *arguments)
            elif command in ("assign", "close"):
                getattr(groups[group].envs, command)(*arguments)
            else:
                connection.send(getattr(groups[group], command)(*arguments))
    finally:
        for shared in groups.values():
            shared.envs.close()
