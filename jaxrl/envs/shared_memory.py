"""Environments that step in other processes, and write their results into shared memory.

When an environment ends its process or hangs, that process is replaced, and its other environments
replay their episodes in the new one. So only the environment at fault is lost.
"""

import os
from collections.abc import Callable

import numpy as np

from jaxrl.envs.registry import EnvMaker
from jaxrl.envs.simulator_process import News, ProcessLost, Replay, SimulatorProcess, mapped
from jaxrl.envs.vector import ActionLog, Crash, Steps, blank_steps, board_layout
from jaxrl.errors import UserError
from jaxrl.system.processes import shared_memory_file
from jaxrl.types import Spec

# A process may be killed from outside, but one that keeps ending by itself cannot be used.
MOST_UNEXPLAINED_LOSSES = 2


class SimulatorPool:
    """Processes that several `SharedMemory` groups share. Use a pool from one thread only."""

    def __init__(
        self,
        processes: int,
        timeout: float,
        niceness: int = 0,
        may_fork: bool = False,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        """Starts the processes.

        Args:
            processes: The number of processes.
            timeout: The seconds after which one environment's call counts as hung; 0 for never.
            niceness: How far below this process's priority they run.
            may_fork: Whether they may be forked from this process.
            should_stop: Whether the job has been asked to stop. A call then counts as hung sooner.
        """
        self._options = timeout, niceness, may_fork, should_stop
        self.processes = [SimulatorProcess(*self._options) for _ in range(processes)]
        self._groups: list[SharedMemory] = []
        self._dealt = 0

    def vector_env(self, spec: Spec, envs: int) -> "SharedMemory":
        """Returns `envs` new environments, dealt out to the processes in turn."""
        homes = (self._dealt + np.arange(envs)) % len(self.processes)
        self._dealt += envs
        self._groups.append(SharedMemory(self, len(self._groups), spec, homes))
        return self._groups[-1]

    def replace(self, rank: int, loss: ProcessLost) -> None:
        """Starts process `rank` anew, and restores its environments, except the one at fault."""
        unexplained = 0
        while True:
            if loss.culprit:
                group, env = loss.culprit
                self._groups[group].note(({env: Crash(str(loss))}, {}))
            else:
                unexplained += 1
            if unexplained > MOST_UNEXPLAINED_LOSSES:
                raise UserError(
                    f"The simulators cannot be started in a process of their own, which {loss}. "
                    "--env_workers 0 runs them in the training process."
                )
            self.processes[rank] = SimulatorProcess(*self._options)
            try:
                for shared in self._groups:
                    shared.restore(rank)
                return
            except ProcessLost as further:
                loss = further

    def close(self) -> None:
        for process in self.processes:
            process.hang_up()
        while self.processes:
            self.processes.pop().close()
        while self._groups:
            os.close(self._groups.pop().file)


class SharedMemory:
    """A `VectorEnv` whose environments step side by side, between `send` and `receive`."""

    def __init__(self, pool: SimulatorPool, number: int, spec: Spec, homes: np.ndarray) -> None:
        """Is called by `pool.vector_env`. `homes` has each environment's process, `(envs,)`."""
        self._pool, self._number, self._spec, self._homes = pool, number, spec, homes
        self._ranks = np.unique(homes).tolist()
        layout = board_layout(spec, len(homes))
        self.file = shared_memory_file("jaxrl-simulators", layout.itemsize)
        self._board = mapped(self.file, layout)
        self._steps = blank_steps(self._board)
        # A replacement process restores the environments from these records.
        self._makers: dict[int, EnvMaker] = {}
        self._seeds: dict[int, int] = {}  # of the episodes under way
        self._actions = ActionLog(len(homes), spec.action_dim)
        self._known_steps = np.zeros(len(homes), int)
        self._known_observations = np.zeros_like(self._steps.observations)
        self._asked = np.zeros(0, int)
        for rank in self._ranks:
            self._attach(rank)

    def assign(self, index: int, make_env: EnvMaker) -> None:
        self._makers[index] = make_env
        self._seeds.pop(index, None)
        self._pool.processes[self._homes[index]].tell(self._number, "assign", index, make_env)

    def reset(self, index: np.ndarray, seeds: np.ndarray) -> Steps:
        self._seeds.update(zip(index.tolist(), seeds.tolist(), strict=True))
        for env in index.tolist():  # a replay may have lost an episode that was over anyway
            self._steps.crashes.pop(env, None)
        self._actions.clear(index)
        self._known_steps[index], self._asked = -1, index
        for rank in np.unique(self._homes[index]):
            is_own = self._homes[index] == rank
            self._pool.processes[rank].ask(self._number, "reset", index[is_own], seeds[is_own])
        return self.receive()

    def send(self, index: np.ndarray, actions: np.ndarray) -> None:
        stepping = self._board["stepping"]
        self._board["actions"], stepping[:], stepping[index] = actions, False, True
        self._actions.append(index, actions)
        self._asked = index
        for rank in np.unique(self._homes[index]).tolist():
            self._pool.processes[rank].ask(self._number, "step")

    def receive(self) -> Steps:
        for rank in self._ranks:
            try:
                self.note(self._pool.processes[rank].news(self._number))
            except ProcessLost as loss:
                self._pool.replace(rank, loss)
        steps, self._steps = self._steps, self._steps._replace(crashes={}, metrics={})
        self._known_steps[self._asked] += 1
        self._known_observations[:] = steps.observations
        return steps

    def close(self) -> None:
        self._seeds.clear()
        for rank in self._ranks:
            self._pool.processes[rank].tell(self._number, "close")

    def note(self, news: News) -> None:
        """Keeps crashes and metrics for the next `receive`."""
        crashes, metrics = news
        self._steps.crashes.update(crashes)
        self._steps.metrics.update(metrics)
        for env in crashes:
            self._seeds.pop(env, None)

    def restore(self, rank: int) -> None:
        """Replays this group's episodes in a new process, with any step that was under way."""
        process = self._pool.processes[rank]
        self._attach(rank)
        for env, make_env in self._makers.items():
            if self._homes[env] == rank:
                process.tell(self._number, "assign", env, make_env)
        episodes = {
            env: Replay(
                seed, self._actions.of(env), self._known_steps[env], self._known_observations[env]
            )
            for env, seed in self._seeds.items()
            if self._homes[env] == rank
        }
        process.ask(self._number, "replay", episodes)
        self.note(process.news(self._number))

    def _attach(self, rank: int) -> None:
        own = np.flatnonzero(self._homes == rank)
        self._pool.processes[rank].attach(
            self._number, self._spec, len(self._homes), own, self.file
        )
