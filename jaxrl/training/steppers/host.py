"""Advances a stack whose environments run on the host, with one compiled call per step."""

import time
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from jaxrl.envs import EnvMaker
from jaxrl.envs.episodes import Episodes
from jaxrl.envs.simulators import Simulators
from jaxrl.storage.run_files import Failure
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.training import learner as one_run
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.run_axis import over_runs
from jaxrl.training.stack import Stack
from jaxrl.training.steppers.base import DIVERGED, episode_row
from jaxrl.types import Array, Batch, Metrics, Row


def _split(messages: Array, regime: Regime) -> tuple[Batch, Array]:
    """Each environment's news travels as one row: the transition, then what to act on next."""
    fields = [*regime.spec.blank_transition(), regime.spec.blank_transition().observations]
    pieces = jnp.split(messages, np.cumsum([field.size for field in fields])[:-1], axis=1)
    shaped = (x.reshape(len(x), *field.shape) for x, field in zip(pieces, fields, strict=True))
    *transitions, observations = shaped
    return Batch(*transitions), observations


def _collect(
    learner: Learner, messages: Array, metrics: Metrics, *, step: Array, regime: Regime
) -> tuple[Learner, Array]:
    transitions, observations = _split(messages, regime)
    learner = one_run.end_step(one_run.remember(learner, transitions, step, regime), step)
    return learner, _checked(one_run.next_actions(learner, observations, step, regime), metrics)


def _train(
    learner: Learner, messages: Array, *, step: Array, regime: Regime, dataset: Batch | None
) -> tuple[Learner, Array, Metrics]:
    transitions, observations = _split(messages, regime)
    learner = one_run.remember(learner, transitions, step, regime)
    learner, metrics = one_run.learn(learner, step, step, regime, dataset)
    learner = one_run.end_step(learner, step)
    actions = one_run.policy_actions(learner, observations, step, regime)
    return learner, _checked(actions, metrics), metrics


def _checked(actions: Array, metrics: Metrics) -> Array:
    # The actions go to the host anyway, so they carry the alarm.
    return jnp.where(one_run.is_healthy(actions, metrics), actions, jnp.nan)


act = over_runs(one_run.next_actions, static=["regime"])
learn = over_runs(one_run.learn, donate=[0], static=["regime"])
collect = over_runs(_collect, donate=[0], static=["regime"])
train = over_runs(_train, donate=[0], static=["regime"])


class HostStepper:
    """A `Stepper`. Between steps it holds the actions that the last call chose for the next.

    With `overlap`, a step's updates start before its simulators do, and run beside them. They
    cannot sample that one step's transitions, and the step takes a second call.
    """

    def __init__(
        self, stack: Stack, simulators: Simulators, makers: Sequence[EnvMaker], overlap: bool
    ) -> None:
        self.stack = stack
        self._makers = makers  # by slot
        self._overlap = overlap
        self._episodes = Episodes(simulators)
        self._envs_of: dict[int, list[int]] = {}  # by slot
        regime = stack.regime
        self._actions = np.zeros((stack.width, regime.num_envs, regime.spec.action_dim), np.float32)
        self._metrics: Metrics = {}
        self._failures: dict[int, Failure] = {}

    def admit(self, slot: int, saved: Arrays | None) -> bool:
        seed, places = self.stack.seeds[slot], range(self.stack.regime.num_envs)
        envs = self._envs_of[slot] = [
            self._episodes.add(seed, self._makers[slot], x) for x in places
        ]
        if saved is None:
            self._episodes.start(envs)
        else:
            repeated = [
                self._episodes.restore(envs[x], under_prefix(str(x), saved)) for x in places
            ]
            if all(repeated):
                self._actions[slot] = saved["next_actions"]
                return True
        self._actions[slot] = self._choose_actions()[slot]
        self._check()
        return saved is None

    def networks_changed(self, slots: list[int]) -> None:
        self._actions[slots] = self._choose_actions()[slots]

    def advance(self, until: int, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            self._step()
            self._check()
            if self.stack.step >= until or self._failures or time.monotonic() > deadline:
                return

    def take_failures(self) -> dict[int, Failure]:
        failures, self._failures = self._failures, {}
        return failures

    def metric_rows(self) -> dict[int, Row]:
        rows = self.stack.metric_rows(self._metrics)
        for slot, exploration in self.stack.exploration_rows().items():
            episodes = [self._episodes.current[env] for env in self._envs_of[slot]]
            counts, returns = zip(*((x.index, x.previous_return) for x in episodes), strict=True)
            rows[slot] |= episode_row(counts, returns) | exploration
        return rows

    def snapshot(self, slot: int) -> Arrays:
        arrays = {"next_actions": self._actions[slot]}
        for place, env in enumerate(self._envs_of[slot]):
            arrays |= with_prefix(str(place), self._episodes.snapshot(env))
        return arrays

    def _live_envs(self) -> list[tuple[tuple[int, int], int]]:
        """Each environment, after its slot and its place there."""
        live = ((slot, envs) for slot, envs in self._envs_of.items() if slot in self.stack.seeds)
        return [((slot, place), env) for slot, envs in live for place, env in enumerate(envs)]

    def _step(self) -> None:
        stack, began = self.stack, time.monotonic()
        stack.step += 1
        shared = {"step": np.int32(stack.step), "regime": stack.regime}
        learning = stack.regime.has_updates(stack.step)
        # At step 1 there is nothing yet to learn from ahead of the simulators.
        overlapping = learning and self._overlap and stack.step > 1
        metrics: Metrics = {}
        if overlapping:
            stored = np.int32(stack.step - 1)
            stack.learners, metrics = learn(
                stack.learners, stored=stored, dataset=stack.dataset, **shared
            )
        messages, simulated = self._simulate(), time.monotonic()
        if learning and not overlapping:
            stack.learners, actions, metrics = train(
                stack.learners, messages, dataset=stack.dataset, **shared
            )
        else:
            stack.learners, actions = collect(stack.learners, messages, metrics, **shared)
        self._actions, self._metrics = np.array(actions), metrics
        seconds = stack.stopwatch.seconds
        seconds["training/simulating"] += simulated - began
        seconds["training/updating" if learning else "training/acting"] += (
            time.monotonic() - simulated
        )

    def _simulate(self) -> np.ndarray:
        """Steps the simulators, and returns what `_split` reads, `(width, envs, size)`."""
        envs, spec = self._live_envs(), self.stack.regime.spec
        transitions = self._episodes.step({env: self._actions[where] for where, env in envs})
        # A new array each time: on a CPU, JAX may use it in place after this call has returned.
        size = spec.transition_bytes // 4 + spec.observation_dim
        messages = np.zeros((*self._actions.shape[:2], size), np.float32)
        for where, env in envs:
            if episode := self._episodes.current.get(env):
                fields = (*transitions[env], episode.observation)
                np.concatenate(fields, axis=None, out=messages[where])
        return messages

    def _choose_actions(self) -> np.ndarray:
        stack = self.stack
        shape = (*self._actions.shape[:2], stack.regime.spec.observation_dim)
        observations = np.zeros(shape, np.float32)
        for where, env in self._live_envs():
            if episode := self._episodes.current.get(env):
                observations[where] = episode.observation
        step = np.int32(stack.step)
        return np.array(act(stack.learners, observations, step=step, regime=stack.regime))

    def _check(self) -> None:
        diverged = np.flatnonzero(~np.isfinite(self._actions).all(axis=(1, 2)))
        for (slot, _), env in self._live_envs():
            if crash := self._episodes.crashes.get(env):
                reason = f"its environment raised {crash.reason}"
                self._failures[slot] = Failure(self.stack.step, reason, crash.traceback)
            elif diverged.size and slot in diverged:
                self._failures.setdefault(slot, Failure(self.stack.step, DIVERGED))
