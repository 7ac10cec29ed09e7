"""Advances a stack whose environments run on the host, with one compiled call per step."""

import time

import jax.numpy as jnp
import numpy as np

from jaxrl.envs.episodes import Episodes
from jaxrl.envs.simulators import Simulators
from jaxrl.storage.folder import Failure
from jaxrl.storage.tensors import Arrays
from jaxrl.training import learner as one_run
from jaxrl.training.learner import Learner, Recipe
from jaxrl.training.run_axis import over_runs
from jaxrl.training.stack import Stack
from jaxrl.training.stepper import DIVERGED
from jaxrl.types import Array, Batch, Metrics, Row


def _split(message: Array, recipe: Recipe) -> tuple[Batch, Array]:
    """A step's news travels to the device as one row: the transition, then what to act on next."""
    fields = [*recipe.spec.blank_transition(), recipe.spec.blank_transition().observations]
    pieces = jnp.split(message, np.cumsum([field.size for field in fields])[:-1])
    *transition, observation = (x.reshape(f.shape) for x, f in zip(pieces, fields, strict=True))
    return Batch(*transition), observation


def _collect(
    learner: Learner, message: Array, metrics: Metrics, *, step: Array, recipe: Recipe
) -> tuple[Learner, Array]:
    transition, observation = _split(message, recipe)
    learner = one_run.remember(learner, transition, step)
    return learner, _checked(one_run.next_action(learner, observation, step, recipe), metrics)


def _train(
    learner: Learner, message: Array, *, step: Array, recipe: Recipe, dataset: Batch | None
) -> tuple[Learner, Array, Metrics]:
    transition, observation = _split(message, recipe)
    learner = one_run.remember(learner, transition, step)
    learner, metrics = one_run.learn(learner, step, step, recipe, dataset)
    action = one_run.policy_action(learner, observation, step, recipe)
    return learner, _checked(action, metrics), metrics


def _checked(action: Array, metrics: Metrics) -> Array:
    # The action goes to the host anyway, so it carries the alarm.
    return jnp.where(one_run.is_healthy(action, metrics), action, jnp.nan)


act = over_runs(one_run.next_action, static=["recipe"])
learn = over_runs(one_run.learn, donate=[0], static=["recipe"])
collect = over_runs(_collect, donate=[0], static=["recipe"])
train = over_runs(_train, donate=[0], static=["recipe"])


class HostStepper:
    """A `Stepper`. Between steps it holds the actions that the last call chose for the next.

    With `overlap`, a step's updates start before its simulators do, and run beside them. They
    cannot sample that one step's transition, and the step takes a second call.
    """

    def __init__(self, stack: Stack, simulators: Simulators, overlap: bool) -> None:
        self.stack = stack
        self._overlap = overlap
        self._simulators, self._episodes = simulators, Episodes(simulators)
        self._env_in: dict[int, int] = {}  # each slot's environment
        self._actions = np.zeros((stack.width, stack.recipe.spec.action_dim), np.float32)
        self._metrics: Metrics = {}
        self._failures: dict[int, Failure] = {}

    def admit(self, slot: int, saved: Arrays | None) -> bool:
        env = self._env_in[slot] = self._simulators.reserve(self.stack.seeds[slot])
        if saved is not None and self._episodes.restore(env, saved):
            self._actions[slot] = saved["next_action"]
            return True
        if saved is None:
            self._episodes.start([env])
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
        for slot, row in rows.items():
            episode = self._episodes.current[self._env_in[slot]]
            row.update(episodes=episode.index, train_return=episode.previous_return)
        return rows

    def snapshot(self, slot: int) -> Arrays:
        episode = self._episodes.snapshot(self._env_in[slot])
        return {**episode, "next_action": self._actions[slot]}

    def _live_envs(self) -> list[tuple[int, int]]:
        return [(slot, env) for slot, env in self._env_in.items() if slot in self.stack.seeds]

    def _step(self) -> None:
        stack = self.stack
        stack.step += 1
        shared = {"step": np.int32(stack.step), "recipe": stack.recipe}
        learning = stack.step >= stack.recipe.first_update_step
        # At step 1 there is nothing yet to learn from ahead of the simulators.
        overlapping = learning and self._overlap and stack.step > 1
        if overlapping:
            inserted = np.int32(stack.step - 1)
            stack.learners, self._metrics = learn(
                stack.learners, inserted=inserted, dataset=stack.dataset, **shared
            )
        messages = self._simulate()
        if learning and not overlapping:
            stack.learners, actions, self._metrics = train(
                stack.learners, messages, dataset=stack.dataset, **shared
            )
        else:
            stack.learners, actions = collect(stack.learners, messages, self._metrics, **shared)
        self._actions = np.array(actions)

    def _simulate(self) -> np.ndarray:
        """Steps the simulators, and returns the messages `(width, size)` that `_split` reads."""
        envs, spec = self._live_envs(), self.stack.recipe.spec
        transitions = self._episodes.step({env: self._actions[slot] for slot, env in envs})
        # A new array each time: on a CPU, JAX may use it in place after this call has returned.
        size = spec.transition_bytes // 4 + spec.observation_dim
        messages = np.zeros((self.stack.width, size), np.float32)
        for slot, env in envs:
            if episode := self._episodes.current.get(env):
                fields = (*transitions[env], episode.observation)
                np.concatenate(fields, axis=None, out=messages[slot])
        return messages

    def _choose_actions(self) -> np.ndarray:
        stack = self.stack
        observations = np.zeros((stack.width, stack.recipe.spec.observation_dim), np.float32)
        for slot, env in self._live_envs():
            if episode := self._episodes.current.get(env):
                observations[slot] = episode.observation
        step = np.int32(stack.step)
        return np.array(act(stack.learners, observations, step=step, recipe=stack.recipe))

    def _check(self) -> None:
        diverged = np.flatnonzero(~np.isfinite(self._actions).all(axis=1))
        for slot, env in self._live_envs():
            if crash := self._episodes.crashes.get(env):
                reason = f"its environment raised {crash.reason}"
                self._failures[slot] = Failure(self.stack.step, reason, crash.traceback)
            elif diverged.size and slot in diverged:
                self._failures[slot] = Failure(self.stack.step, DIVERGED)
