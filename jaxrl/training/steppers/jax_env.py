"""Advances a stack whose environments are written in JAX, in one compiled loop."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.jax_task import Episode, JaxTask
from jaxrl.storage.run_files import Failure
from jaxrl.storage.tensors import Arrays
from jaxrl.streams import Stream, stream_key
from jaxrl.training import learner as one_run
from jaxrl.training import run_axis, updates
from jaxrl.training.learner import Learner
from jaxrl.training.long_steps import LongSteps
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.training.regime import Regime
from jaxrl.training.scheduling import at_step
from jaxrl.training.stack import Stack
from jaxrl.training.starts import NEXT_EPISODES
from jaxrl.training.steppers.base import Pace, Stepper, episode_row, failures_at
from jaxrl.types import Array, Batch, Metrics, Row


class Rollout(NamedTuple):
    """One run's training episodes. All but the last field are `(envs, ...)`."""

    episode: Episode
    index: Array
    previous_return: Array  # of the last episode that ended; NaN until one has
    failed_at: Array  # the first step at which something was not finite; 0 if there was none


def env_keys(seed: Array, stream: Stream, counters: Array) -> Array:
    """Returns a key for each environment, from its counter in `(envs,)`."""
    numbers = counters * len(counters) + jnp.arange(len(counters))
    return jax.vmap(lambda number: stream_key(seed, stream, number))(numbers)


def _first_rollout(seed: Array, task: JaxTask, envs: int, first: Array = 0) -> Rollout:
    index = jnp.zeros(envs, jnp.int32) + first
    episode = jax.vmap(task.reset)(env_keys(seed, Stream.TRAINING_EPISODES, index))
    return Rollout(episode, index, jnp.full(envs, jnp.nan, jnp.float32), jnp.int32(0))


def _in_task(rollout: Rollout, seed: Array, *, task: JaxTask) -> Rollout:
    """Begins the episodes under way anew, in another task."""
    keys = env_keys(seed, Stream.TRAINING_EPISODES, rollout.index)
    return rollout._replace(episode=jax.vmap(task.reset)(keys))


def interact(
    rollout: Rollout, actions: Array, seed: Array, step: Array, task: JaxTask, regime: Regime
) -> tuple[Rollout, Batch]:
    """Steps each environment, resets those that end, and returns the transitions `(envs, ...)`."""
    keys = env_keys(seed, Stream.DYNAMICS, jnp.full(len(actions), step))
    episode, rewards, terminated, done = jax.vmap(task.step)(rollout.episode, actions, keys)
    if regime.switching:
        done |= regime.ends_task(step)
    masks, ended = 1 - terminated.astype(jnp.float32), done.astype(jnp.float32)
    transitions = Batch(
        rollout.episode.observation, actions, rewards, masks, ended, episode.observation
    )
    going_on = (episode, rollout.index, rollout.previous_return)

    def begin_if_done() -> Any:
        index = rollout.index + 1
        fresh = jax.vmap(task.reset)(env_keys(seed, Stream.TRAINING_EPISODES, index))
        choose = functools.partial(jax.vmap(jnp.where), done)
        return jax.tree.map(choose, (fresh, index, episode.total_reward), going_on)

    # Under vmap, a cond on this run's own `done` would pay for a reset at every step.
    episodes = jax.lax.cond(run_axis.in_any_run(done.any()), begin_if_done, lambda: going_on)
    return Rollout._make([*episodes, rollout.failed_at]), transitions


def _begin_step(
    learner: Learner,
    rollout: Rollout,
    *,
    step: Array,
    task: JaxTask,
    regime: Regime,
    learning: bool = True,
) -> tuple[Learner, Rollout, Batch]:
    """Acts, and stores the transitions `(envs, ...)`, which it also returns.

    The learner that it returns has the hyperparameters of this step's end, for `_end_step`.
    """
    choose = one_run.policy_actions if learning else one_run.next_actions
    taken = step - 1
    actions = choose(at_step(learner, taken, regime), rollout.episode.observation, taken, regime)
    rollout, transitions = interact(rollout, actions, learner.seed, step, task, regime)
    learner = at_step(learner, step, regime)
    return one_run.remember(learner, transitions, step, regime), rollout, transitions


def _end_step(
    learner: Learner, rollout: Rollout, transitions: Batch, metrics: Metrics, *, step: Array
) -> tuple[Learner, Rollout]:
    """Follows the step's updates, and notes whether anything in the step was not finite."""
    learner = one_run.end_step(learner, step)
    observed = jnp.concatenate([jnp.ravel(field) for field in transitions])
    failing = (rollout.failed_at == 0) & ~one_run.is_healthy(observed, metrics)
    return learner, rollout._replace(failed_at=rollout.failed_at + failing * step)


def _advance(
    learner: Learner,
    rollout: Rollout,
    metrics: Metrics,
    *,
    start: Array,
    stop: Array,
    task: JaxTask,
    regime: Regime,
    dataset: Batch | None,
    learning: bool,
) -> tuple[Learner, Rollout, Metrics]:
    """Makes one run's steps `start + 1` to `stop`: acts, stores, and if `learning`, updates."""

    def one_step(step: Array, carry: Any) -> Any:
        learner, rollout, metrics = carry
        learner, rollout, transitions = _begin_step(
            learner, rollout, step=step, task=task, regime=regime, learning=learning
        )
        if learning:
            learner, metrics = updates.learn(learner, step, step, regime, dataset, step == stop)
        return *_end_step(learner, rollout, transitions, metrics, step=step), metrics

    # The bounds are traced, so however the steps are split into calls, one program makes them.
    return jax.lax.fori_loop(start + 1, stop + 1, one_step, (learner, rollout, metrics))


first_rollout = jax.jit(_first_rollout, static_argnames=["task", "envs"])
in_task = run_axis.over_runs(_in_task, static=["task"])
advance = run_axis.over_runs(_advance, donate=[0, 1], static=["task", "regime", "learning"])
begin_step = run_axis.over_runs(_begin_step, donate=[0, 1], static=["task", "regime"])
end_step = run_axis.over_runs(_end_step, donate=[0, 1])
_learn = run_axis.over_runs(updates.learn, static=["regime"])


class JaxStepper(Stepper):
    """A `Stepper` for JAX environments. Between pauses, only one flag per run leaves the device."""

    def __init__(
        self,
        stack: Stack,
        task: JaxTask,
        cancelled: Callable[[], bool] = lambda: False,
        sequence: Sequence[JaxTask] = (),
    ) -> None:
        """Trains in `task`, or in the tasks of `sequence` in turn."""
        super().__init__(stack)
        self._long_steps = LongSteps(stack, cancelled)
        self._sequence = sequence or [task]
        self._set_task(self._sequence[0])
        self._rollouts: Rollout = run_axis.blank_stack(self._shapes, stack.width)
        self._pace = Pace()

    def admit(self, slot: int, saved: Arrays | None) -> bool:
        task = self._sequence[self.stack.regime.position(self.stack.step)]
        if task != self._task:  # the stack was empty, and has skipped to this run's step
            self._set_task(task)
            self._rollouts = run_axis.blank_stack(self._shapes, self.stack.width)
        if saved is None or NEXT_EPISODES in saved:
            seed, envs = np.uint32(self.stack.seeds[slot]), self.stack.regime.num_envs
            first = np.int32(saved[NEXT_EPISODES] if saved else 0)
            rollout = jax.device_get(first_rollout(seed, self._task, envs, first))
        else:
            rollout = from_named(self._shapes, saved)
        self._rollouts = run_axis.put(self._rollouts, slot, rollout)
        return True

    def begin_next_task(self) -> None:
        stack = self.stack
        self._set_task(self._sequence[stack.regime.position(stack.step + 1)])
        self._rollouts = in_task(self._rollouts, stack.learners.seed, task=self._task)
        self._pace = Pace()

    def advance(self, until: int, seconds: float) -> Iterator[None]:
        stack = self.stack
        if self._long_steps.is_next:
            yield from self._make_long_step(until, seconds)
            return
        until = min(until, self._long_steps.next - 1)
        end_of_warm_up = stack.regime.after_warm_up(stack.step + 1) - 1
        learning = end_of_warm_up == stack.step
        if not learning:
            until, self.metrics = min(until, end_of_warm_up), {}
        elif not self.metrics:
            self.metrics, self._pace = self._blank_metrics(), Pace()
        stop = self._pace.begin(stack.step, until)
        stack.learners, self._rollouts, self.metrics = advance(
            stack.learners,
            self._rollouts,
            self.metrics,
            start=np.int32(stack.step),
            stop=np.int32(stop),
            task=self._task,
            regime=stack.regime,
            dataset=stack.dataset,
            learning=learning,
        )
        yield from self._pace.letting_others_go()
        jax.block_until_ready(self._rollouts)
        self._pace.end(seconds)
        stack.step = stop

    def before_a_long_step(self) -> Callable[[int], Arrays] | None:
        if not self._long_steps.is_next:
            return None
        rollouts = run_axis.copy(self._rollouts)
        return lambda slot: to_named(run_axis.take(rollouts, slot))

    def take_failures(self) -> dict[int, Failure]:
        return failures_at(self._rollouts.failed_at, self.stack)

    def episodes(self) -> tuple[JaxTask, Rollout]:
        """Returns the present task, and a copy of the stack's episodes in it."""
        return self._task, run_axis.copy(self._rollouts)

    def metric_rows(self) -> dict[int, Row]:
        rows = super().metric_rows()
        episodes, returns = np.array(self._rollouts.index), np.array(self._rollouts.previous_return)
        for slot, exploration in self.stack.exploration_rows().items():
            rows[slot] |= episode_row(episodes[slot], returns[slot]) | exploration
        return rows

    def snapshot(self, slot: int) -> Arrays:
        return to_named(run_axis.take(self._rollouts, slot))

    def _set_task(self, task: JaxTask) -> None:
        self._task = task
        self._shapes = first_rollout.eval_shape(np.uint32(0), task, self.stack.regime.num_envs)

    def _make_long_step(self, until: int, seconds: float) -> Iterator[None]:
        stack = self.stack
        if not self.metrics:  # the pace so far is that of steps without updates
            self._pace = Pace()
        stack.step += 1
        step = np.int32(stack.step)
        stack.learners, self._rollouts, transitions = begin_step(
            stack.learners, self._rollouts, step=step, task=self._task, regime=stack.regime
        )
        self.metrics = yield from self._long_steps.learn(stack.step, stack.step == until, seconds)
        stack.learners, self._rollouts = end_step(
            stack.learners, self._rollouts, transitions, self.metrics, step=step
        )

    def _blank_metrics(self) -> Metrics:
        step, learn = np.int32(1), functools.partial(_learn, regime=self.stack.regime)
        _, shapes = jax.eval_shape(
            learn, self.stack.learners, step=step, stored=step, dataset=self.stack.dataset
        )
        return jax.tree.map(lambda x: jax.device_put(np.zeros(x.shape, x.dtype)), shapes)
