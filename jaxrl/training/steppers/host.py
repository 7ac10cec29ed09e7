"""Advances a stack whose environments run on the host.

At each step, `HostStepper.advance` sends the actions to the simulators, and passes what they return
to `_train`, which is compiled. The other compiled functions are parts of `_train`. They serve the
steps that have no updates, the steps that have very many, and `--overlap`.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import EnvMaker
from jaxrl.envs.episodes import Episodes
from jaxrl.envs.vector import MakeVectorEnv
from jaxrl.storage.run_files import Failure
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.training import learner as one_run
from jaxrl.training import long_steps, updates
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.run_axis import Flat, over_runs, stepwise
from jaxrl.training.scheduling import at_step
from jaxrl.training.stack import Stack
from jaxrl.training.starts import NEXT_EPISODES
from jaxrl.training.steppers.base import DIVERGED, Stepper, episode_row
from jaxrl.training.steppers.messages import blank_messages, by_run, join, split
from jaxrl.types import Array, Batch, Metrics, Row


def _train(
    learner: Learner,
    messages: Any,
    *,
    step: Array,
    until: Array,
    regime: Regime,
    dataset: Batch | None,
) -> tuple[Learner, tuple[Array, Metrics]]:
    """Stores one run's transitions of a step, makes the step's updates, and chooses new actions.

    `messages` holds the transitions and the observations to act on. Only step `until` is logged.
    """
    transitions, observations = split(messages, regime)
    learner = one_run.remember(at_step(learner, step, regime), transitions, step, regime)
    learner, metrics = updates.learn(learner, step, step, regime, dataset, is_logged=step == until)
    learner = one_run.end_step(learner, step)
    actions = one_run.policy_actions(learner, observations, step, regime)
    return learner, (_checked(actions, metrics), metrics)


def _collect(
    learner: Learner, messages: Any, metrics: Metrics, *, step: Array, regime: Regime
) -> tuple[Learner, Array]:
    """Does what `_train` does, without the updates. `metrics` are those of any made ahead."""
    transitions, observations = split(messages, regime)
    learner = at_step(learner, step, regime)
    learner = one_run.end_step(one_run.remember(learner, transitions, step, regime), step)
    return learner, _checked(one_run.next_actions(learner, observations, step, regime), metrics)


def _learn_ahead(
    learner: Learner, *, step: Array, until: Array, regime: Regime, dataset: Batch | None
) -> tuple[Learner, Metrics]:
    """Makes a step's updates before its transitions are stored, for `--overlap`."""
    return updates.learn(learner, step, step - 1, regime, dataset, is_logged=step == until)


def _store(learner: Learner, messages: Any, *, step: Array, regime: Regime) -> Learner:
    """Does the part of `_train` that precedes the updates."""
    learner = at_step(learner, step, regime)
    return one_run.remember(learner, split(messages, regime)[0], step, regime)


def _finish(
    learner: Learner, messages: Any, metrics: Metrics, *, step: Array, regime: Regime
) -> tuple[Learner, Array]:
    """Does the part of `_train` that follows the updates."""
    learner = one_run.end_step(at_step(learner, step, regime), step)
    actions = one_run.policy_actions(learner, split(messages, regime)[1], step, regime)
    return learner, _checked(actions, metrics)


def _checked(actions: Array, metrics: Metrics) -> Array:
    """Turns a diverged run's actions into NaN, which tells the host with no further transfer."""
    return jnp.where(one_run.is_healthy(actions, metrics), actions, jnp.nan)


act = over_runs(one_run.next_actions, static=["regime"])
collect, learn_ahead, train = stepwise(_collect), stepwise(_learn_ahead), stepwise(_train)
store, finish = over_runs(_store, donate=[0], static=["regime"]), stepwise(_finish)


def trace(learners: Learner, regime: Regime, dataset: Any, overlap: bool) -> Any:
    """Traces the program that makes the updates, from only the shapes of its arguments."""
    counter = np.int32(0)
    if regime.updates_per_epoch > long_steps.MOST_UPDATES_AT_ONCE:
        counts = dict.fromkeys(("start", "stop", "stored", "logged"), counter)
        program: Any = long_steps.learn_some
        return program.trace(learners, regime=regime, dataset=dataset, **counts)
    shared = {"step": counter, "until": counter, "regime": regime, "dataset": dataset}
    if overlap:
        return learn_ahead.trace(Flat.of(learners), **shared)
    (width,) = learners.seed.shape
    return train.trace(Flat.of(learners), blank_messages(regime, width), **shared)


class HostStepper(Stepper):
    """A `Stepper` for host environments. Between steps, it holds the actions for the next step.

    Without `overlap`, a step is one compiled call. With it, a step's updates are queued before
    the host has read the actions of that step, and run beside its simulators. Those updates
    cannot sample the step's own transitions, which a second call stores.

    Either way one array goes to the device and one comes back, and the host loops over no runs.
    """

    def __init__(
        self,
        stack: Stack,
        make_vector_env: MakeVectorEnv,
        makers: Sequence[EnvMaker],
        overlap: bool,
        compiling: threading.Thread | None = None,
        cancelled: Callable[[], bool] = lambda: False,
        sequence: Sequence[EnvMaker] = (),
    ) -> None:
        """Makes room for the stack's environments. `admit` starts those of one run.

        Args:
            stack: The runs to train.
            make_vector_env: Decides in which processes the environments run.
            makers: Each slot's task.
            overlap: Whether a step's updates run beside its simulators.
            compiling: A thread that compiles the updates. The first update waits for it.
            cancelled: Returns whether the job has been asked to stop.
            sequence: The tasks of `--tasks`, in turn. All slots then train on these instead.
        """
        super().__init__(stack)
        self._long_steps = long_steps.LongSteps(stack, cancelled)
        self._makers, self._sequence = makers, sequence
        self._compiling = compiling
        self._overlap = overlap
        spec, self._num_envs = stack.regime.spec, stack.regime.num_envs
        self._episodes = Episodes(make_vector_env, spec, stack.width * self._num_envs)
        self._actions = np.zeros((stack.width, self._num_envs, spec.action_dim), np.float32)
        self._is_live = np.zeros(stack.width, bool)

    def advance(self, until: int, seconds: float) -> Iterator[None]:
        stack = self.stack
        for slot in np.flatnonzero(self._is_live).tolist():
            if slot not in stack.seeds:  # a callback has stopped its run
                self._stop(slot)
        stack.make_room_for_frames()
        if stack.step + 1 < stack.regime.first_update_step:
            until = min(until, stack.regime.first_update_step - 1)
        elif self._compiling:
            self._compiling.join()
        if self._long_steps.is_next:
            yield from self._make_long_step(until, seconds)
        else:
            yield from self._make_steps(min(until, self._long_steps.next - 1), seconds)

    def _make_steps(self, until: int, seconds: float) -> Iterator[None]:
        """Simulates and trains, step by step. Yields before each wait for a simulator or device."""
        stack, regime, watch = self.stack, self.stack.regime, self.stack.stopwatch
        deadline = time.monotonic() + seconds
        # To keep each call cheap, the learners stay flat and the device counts the steps itself.
        learners = Flat.of(stack.learners)
        step, last = jax.device_put((np.int32(stack.step + 1), np.int32(until)))
        shared = {"until": last, "regime": regime, "dataset": stack.dataset}
        ahead: Metrics | None = None  # with overlap, the metrics of the next step's queued updates
        if self._learns_ahead(stack.step + 1):
            learners, ahead, _ = learn_ahead(learners, step=step, **shared)
        while True:
            stack.step += 1
            is_learning = regime.has_updates(stack.step)
            with watch.phase("training/simulating"):
                self._episodes.send(self._actions.reshape(-1, regime.spec.action_dim))
            yield
            with watch.phase("training/simulating"):
                messages = self._receive()
            yield
            phase = "training/updating" if is_learning else "training/acting"
            with watch.phase(phase):
                if is_learning and ahead is None:
                    learners, (actions, self.metrics), step = train(
                        learners, messages, step=step, **shared
                    )
                else:
                    self.metrics, ahead = ahead or {}, None
                    learners, actions, step = collect(
                        learners, messages, self.metrics, step=step, regime=regime
                    )
                goes_on = stack.step < until and time.monotonic() < deadline
                goes_on = goes_on and not (stack.frame_store and stack.frame_store.is_cramped)
                if goes_on and not self._failures and self._learns_ahead(stack.step + 1):
                    learners, ahead, _ = learn_ahead(learners, step=step, **shared)
            yield
            with watch.phase(phase):
                self._actions = np.array(actions)
            self._stop_failed_runs()
            # Updates that are queued cannot be taken back, so their step is completed.
            if ahead is None and (self._failures or not goes_on):
                stack.learners = learners.tree()
                return

    def admit(self, slot: int, saved: Arrays | None) -> bool:
        envs, is_exact = self._envs_of(slot), True
        self._is_live[slot] = True
        self._assign(slot, self.stack.step)
        if saved is None or NEXT_EPISODES in saved:
            self._episodes.ended[envs] = saved[NEXT_EPISODES] if saved else 0
            self._episodes.start(envs)
        else:
            repeated = [
                self._episodes.restore(env, under_prefix(str(place), saved))
                for place, env in enumerate(envs)
            ]
            is_exact = all(repeated)
            if is_exact and "next_actions" in saved:  # a branch may have other networks
                self._actions[slot] = saved["next_actions"]
                return True
        self.networks_changed([slot])
        return is_exact

    def begin_next_task(self) -> None:
        for slot in self.stack.seeds:
            if self._is_live[slot]:
                self._assign(slot, self.stack.step + 1)
                self._episodes.start(self._envs_of(slot))
        self.networks_changed(list(self.stack.seeds))

    def networks_changed(self, slots: list[int]) -> None:
        """Chooses the slots' next actions again."""
        stack = self.stack
        observations = by_run(self._episodes.observations.copy(), stack.width)
        actions = act(stack.learners, observations, step=np.int32(stack.step), regime=stack.regime)
        self._actions[slots] = np.asarray(actions)[slots]
        self._stop_failed_runs()

    def before_a_long_step(self) -> Callable[[int], Arrays] | None:
        if not self._long_steps.is_next:
            return None
        return {slot: self.snapshot(slot) for slot in self.stack.seeds}.__getitem__

    def metric_rows(self) -> dict[int, Row]:
        rows, episodes = super().metric_rows(), self._episodes
        for slot, exploration in self.stack.exploration_rows().items():
            envs = self._envs_of(slot)
            rows[slot] |= episode_row(episodes.ended[envs], episodes.previous_returns[envs])
            rows[slot] |= exploration
        return rows

    def snapshot(self, slot: int) -> Arrays:
        arrays = {"next_actions": self._actions[slot].copy()}
        for place, env in enumerate(self._envs_of(slot)):
            arrays |= with_prefix(str(place), self._episodes.snapshot(env))
        return arrays

    def _make_long_step(self, until: int, seconds: float) -> Iterator[None]:
        """Makes one step whose updates take several calls, as long_steps.py describes."""
        stack, watch = self.stack, self.stack.stopwatch
        stack.step += 1
        shared = {"step": np.int32(stack.step), "regime": stack.regime}

        def learn(stored: int) -> Iterator[None]:
            self.metrics = yield from self._long_steps.learn(stored, stack.step == until, seconds)

        if is_ahead := self._learns_ahead(stack.step):
            yield from watch.timing("training/updating", learn(stack.step - 1))
        with watch.phase("training/simulating"):
            self._episodes.send(self._actions.reshape(-1, stack.regime.spec.action_dim))
            messages = self._receive()
        if not is_ahead:
            stack.learners = store(stack.learners, messages, **shared)
            yield from watch.timing("training/updating", learn(stack.step))
        with watch.phase("training/updating"):
            end = collect if is_ahead else finish
            learners, actions, _ = end(Flat.of(stack.learners), messages, self.metrics, **shared)
            stack.learners, self._actions = learners.tree(), np.array(actions)
        self._stop_failed_runs()

    def _assign(self, slot: int, step: int) -> None:
        """Gives the slot's environments the task that trains `step`."""
        position = self.stack.regime.position(step)
        maker = self._sequence[position] if self._sequence else self._makers[slot]
        for place, env in enumerate(self._envs_of(slot)):
            self._episodes.assign(env, self.stack.seeds[slot], maker, place)

    def _receive(self) -> Any:
        """Waits for the simulators, and returns the step's `messages` for the device."""
        stack, live = self.stack, self._is_live
        transitions: Any = self._episodes.receive(cut_off=stack.regime.ends_task(stack.step))
        if stack.frame_store:
            transitions = stack.frame_store.number(transitions, np.flatnonzero(live).tolist())
        return join(transitions, self._episodes.observations, stack.width)

    def _envs_of(self, slot: int) -> list[int]:
        return list(range(slot * self._num_envs, (slot + 1) * self._num_envs))

    def _learns_ahead(self, step: int) -> bool:
        # An empty buffer has nothing to learn from ahead of the simulators.
        regime = self.stack.regime
        return self._overlap and regime.kept_steps(step) > 1 and regime.has_updates(step)

    def _stop(self, slot: int) -> None:
        self._is_live[slot] = False
        self._episodes.stop(self._envs_of(slot))

    def _stop_failed_runs(self) -> None:
        """Stops the runs whose environment has crashed, or whose actions are not finite."""
        step, failures = self.stack.step, {}
        if not np.isfinite(self._actions).all():
            diverged = self._is_live & ~np.isfinite(self._actions).all(axis=(1, 2))
            failures = dict.fromkeys(np.flatnonzero(diverged).tolist(), Failure(step, DIVERGED))
        while self._episodes.crashes:
            env, crash = self._episodes.crashes.popitem()
            failure = Failure(step, f"its environment {crash.reason}", crash.traceback)
            failures[env // self._num_envs] = failure
        for slot in sorted(failures):
            if self._is_live[slot]:
                self._failures[slot] = failures[slot]
                self._stop(slot)
