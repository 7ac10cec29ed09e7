"""`VectorEnv`, which steps many host environments, and its in-process versions."""

import contextlib
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxrl.envs.beacon import IDLE
from jaxrl.envs.registry import EnvMaker, make_the_same
from jaxrl.envs.watchdog import Hung
from jaxrl.errors import describe
from jaxrl.types import Spec


class Crash(NamedTuple):
    """The reason why an environment gave no result."""

    reason: str  # continues "Its environment ...", as in "raised ValueError: ..."
    traceback: str = ""


class Steps(NamedTuple):
    """The latest result of every environment. The next call overwrites the arrays."""

    observations: np.ndarray  # (envs, ...), in the stored form; at an episode's end, its last one
    rewards: np.ndarray  # (envs,), float64
    terminated: np.ndarray  # (envs,)
    done: np.ndarray  # (envs,), terminated or cut off
    crashes: dict[int, Crash]  # by environment, each reported once
    metrics: dict[int, Mapping[str, float]]  # the environments' own, of episodes that just ended


class VectorEnv(Protocol):
    """Environments that share a `Spec`. Each has an index, and is made on its first reset."""

    def assign(self, index: int, make_env: EnvMaker) -> None:
        """Sets the task of environment `index`, which is made anew only if the task differs."""

    def reset(self, index: np.ndarray, seeds: np.ndarray) -> Steps:
        """Starts an episode in each environment of `index`. Both arguments are `(count,)`."""

    def send(self, index: np.ndarray, actions: np.ndarray) -> None:
        """Starts a step of the environments in `index`.

        `actions` is `(envs, action_dim)`, with a row for every environment, stepped or not.
        """

    def receive(self) -> Steps:
        """Waits for the step that `send` started, and returns its results."""

    def close(self) -> None:
        """Closes the environments. A later reset makes an environment anew."""


MakeVectorEnv = Callable[[Spec, int], VectorEnv]  # from a spec and a number of environments


def board_layout(spec: Spec, envs: int) -> np.dtype:
    """Describes the one block of memory through which `envs` environments are stepped."""
    observation = spec.observation_format.blank()
    fields = [
        ("rewards", np.float64, (envs,)),
        ("observations", observation.dtype, (envs, *observation.shape)),
        ("actions", np.float32, (envs, spec.action_dim)),
        *((name, bool, (envs,)) for name in ("terminated", "done", "stepping")),
    ]
    return np.dtype(fields, align=True)


def blank_steps(board: np.ndarray) -> Steps:
    """Returns views of the board's results, with no crashes or metrics."""
    return Steps._make([*(board[name] for name in Steps._fields[:4]), {}, {}])


class InProcess:
    """A `VectorEnv` that steps its environments one after another, within `receive`.

    An environment that raises, or whose call a `watchdog` ends, is reported as a crash. One that
    exits stops them all.
    """

    def __init__(
        self,
        spec: Spec,
        envs: int,
        announce: Callable[[int], None] = lambda env: None,
        board: np.ndarray | None = None,
    ) -> None:
        """Prepares room for the environments, without making any.

        Args:
            spec: The spec that all of the environments have.
            envs: The number of environments.
            announce: Is called with an environment's index before that environment runs, and
                with `IDLE` after the last one.
            board: Shared memory with the `board_layout`, to write the results into.
        """
        self._steps = blank_steps(
            np.zeros((), board_layout(spec, envs)) if board is None else board
        )
        self._announce = announce
        self._makers: dict[int, EnvMaker] = {}
        self._envs: dict[int, Any] = {}
        self._sent = np.zeros(0, int), np.zeros(0)

    def assign(self, index: int, make_env: EnvMaker) -> None:
        if index in self._envs and not make_the_same(self._makers[index], make_env):
            self._close(index)
        self._makers[index] = make_env

    def reset(self, index: np.ndarray, seeds: np.ndarray) -> Steps:
        steps = self._steps._replace(crashes={}, metrics={})
        for env, seed in zip(index.tolist(), seeds.tolist(), strict=True):
            self._announce(env)
            try:
                if env not in self._envs:
                    self._envs[env] = self._makers[env]()
                steps.observations[env] = self._envs[env].reset(seed)
            except (Exception, Hung) as error:
                steps.crashes[env] = self._give_up(env, error)
        self._announce(IDLE)
        return steps

    def send(self, index: np.ndarray, actions: np.ndarray) -> None:
        self._sent = index, actions[index]

    def receive(self) -> Steps:
        steps = self._steps._replace(crashes={}, metrics={})
        index, actions = self._sent
        for env, action in zip(index.tolist(), actions, strict=True):
            self._announce(env)
            try:
                step = self._envs[env].step(action)
            except (Exception, Hung) as error:
                steps.crashes[env] = self._give_up(env, error)
                continue
            steps.observations[env], steps.rewards[env] = step.observation, step.reward
            steps.terminated[env], steps.done[env] = step.terminated, step.done
            if step.metrics:
                steps.metrics[env] = step.metrics
        self._announce(IDLE)
        return steps

    def close(self) -> None:
        for env in list(self._envs):
            self._close(env)

    def _close(self, env: int) -> None:
        self._announce(env)
        try:
            with contextlib.suppress(Hung):  # its results are all in
                self._envs.pop(env).close()
        finally:
            self._announce(IDLE)

    def _give_up(self, env: int, error: BaseException) -> Crash:
        self._envs.pop(env, None)  # it may be in any state, so never use it again
        reason = str(error) if isinstance(error, Hung) else f"raised {describe(error)}"
        return Crash(reason, traceback.format_exc())


class Borrowed(InProcess):
    """A `VectorEnv` of environments that the caller made and will close. Errors are not caught."""

    def __init__(self, envs: Sequence[Any]) -> None:
        """Takes environments that have the `spec`, `reset` and `step` of a `HostEnv`."""
        super().__init__(envs[0].spec, len(envs))
        self._envs = dict(enumerate(envs))

    def _give_up(self, env: int, error: BaseException) -> Crash:
        raise error


class ActionLog:
    """Each environment's actions in its current episode, from which a replay restores it."""

    def __init__(self, envs: int, action_dim: int) -> None:
        self._actions = np.zeros((1024, envs, action_dim), np.float32)
        self._lengths = np.zeros(envs, int)

    def clear(self, index: np.ndarray) -> None:
        self._lengths[index] = 0

    def append(self, index: np.ndarray, actions: np.ndarray) -> None:
        """Logs the rows `index` of `actions`, which is `(envs, action_dim)`."""
        if self._lengths.max() == len(self._actions):
            self._actions = np.concatenate([self._actions, np.zeros_like(self._actions)])
        self._actions[self._lengths[index], index] = actions[index]
        self._lengths[index] += 1

    def of(self, env: int) -> np.ndarray:
        """Returns a copy of one environment's actions, `(steps, action_dim)`."""
        return self._actions[: self._lengths[env], env].copy()
