"""Steps many host environments at once, here or in worker processes."""

import traceback
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from jaxrl.envs.host import Step
from jaxrl.envs.registry import EnvMaker
from jaxrl.errors import UserError, describe, name_seeds
from jaxrl.processes import Child


class Crash(NamedTuple):
    """What an environment gives in place of a result when it raises."""

    reason: str
    traceback: str


class Simulators:
    """Environments that are known by index and made on first use.

    With `processes` above 0 they are dealt out to that many workers, which step in parallel. The
    results are the same either way.
    """

    def __init__(self, processes: int = 0) -> None:
        self._local = _Environments()
        # An environment that uses JAX must leave the accelerator's memory to the learner.
        self._workers = [Child(_serve, {"JAX_PLATFORMS": "cpu"}) for _ in range(processes)]
        self._homes: dict[int, Child] = {}
        self.seeds: dict[int, int] = {}  # of the run that each serves

    def assign(self, index: int, seed: int, make_env: EnvMaker) -> None:
        """Lends an environment to a run. It is made anew only if the run needs another variant."""
        self.seeds[index] = seed
        self._call("assign", {index: make_env})

    def reserve(self, seed: int, make_env: EnvMaker) -> int:
        """The index of a further environment. Runs of a study may have the same seed."""
        self.assign(index := len(self.seeds), seed, make_env)
        return index

    def reset(self, seeds: Mapping[int, int]) -> dict[int, np.ndarray | Crash]:
        """Starts an episode in each environment named. Gives observations `(observation_dim,)`."""
        return self._call("reset", seeds)

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Step | Crash]:
        """Steps each environment named with its action, `(action_dim,)`."""
        return self._call("step", actions)

    def close(self) -> None:
        self._local.close()
        for worker in self._workers:
            worker.connection.close()
        for worker in self._workers:
            worker.close()
        self._workers = []

    def _call(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        if not self._workers:
            return self._local.call(method, arguments)
        shares: dict[Child, dict[int, Any]] = {}
        for index, argument in arguments.items():
            next_in_turn = self._workers[len(self._homes) % len(self._workers)]
            shares.setdefault(self._homes.setdefault(index, next_in_turn), {})[index] = argument
        for worker, share in shares.items():
            worker.send((method, share))
        results = {}
        for worker, share in shares.items():
            try:
                results.update(worker.connection.recv())
            except (EOFError, ConnectionError):
                self._workers.remove(worker)
                seeds = name_seeds({self.seeds[index] for index in share})
                raise UserError(f"The environment worker of {seeds} {worker.close()}.") from None
        return results


class _Environments:
    def __init__(self) -> None:
        self._makers: dict[int, EnvMaker] = {}
        self._envs: dict[int, Any] = {}

    def call(self, method: str, arguments: Mapping[int, Any]) -> dict[int, Any]:
        if method == "assign":
            for index, make_env in arguments.items():
                self._assign(index, make_env)
            return {}
        results = {}
        for index, argument in arguments.items():
            try:
                if index not in self._envs:
                    self._envs[index] = self._makers[index]()
                results[index] = getattr(self._envs[index], method)(argument)
            except Exception as error:
                self._envs.pop(index, None)  # it may be in any state, so never use it again
                results[index] = Crash(describe(error), traceback.format_exc())
        return results

    def close(self) -> None:
        while self._envs:
            self._envs.popitem()[1].close()

    def _assign(self, index: int, make_env: EnvMaker) -> None:
        if index in self._envs and self._makers[index].variant != make_env.variant:
            self._envs.pop(index).close()
        self._makers[index] = make_env


def _serve(connection: Connection) -> None:
    environments = _Environments()
    try:
        while True:
            connection.send(environments.call(*connection.recv()))
    finally:
        environments.close()
