"""Advances a stack whose environments are written in JAX, in one compiled loop."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.jax_task import Episode, JaxTask
from jaxrl.storage.folder import Failure
from jaxrl.storage.tensors import Arrays
from jaxrl.streams import Stream, stream_key
from jaxrl.training import learner as one_run
from jaxrl.training import run_axis
from jaxrl.training.learner import Learner, Recipe
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.training.stack import Stack
from jaxrl.training.stepper import Pace, failures_at
from jaxrl.types import Array, Batch, Metrics, Row


class Rollout(NamedTuple):
    """One run's training episodes."""

    episode: Episode
    index: Array
    previous_return: Array  # of the last episode that ended; NaN until one has
    failed_at: Array  # the first step at which something was not finite; 0 if there was none


def _first_rollout(seed: Array, task: JaxTask) -> Rollout:
    episode = task.reset(stream_key(seed, Stream.TRAINING_EPISODES, 0))
    return Rollout(episode, jnp.int32(0), jnp.float32(jnp.nan), jnp.int32(0))


def _interact(
    rollout: Rollout, action: Array, seed: Array, step: Array, task: JaxTask
) -> tuple[Rollout, Batch]:
    key = stream_key(seed, Stream.DYNAMICS, step)
    episode, reward, terminated, done = task.step(rollout.episode, action, key)
    mask, ended = 1 - terminated.astype(jnp.float32), done.astype(jnp.float32)
    transition = Batch(
        rollout.episode.observation, action, reward, mask, ended, episode.observation
    )
    going_on = rollout._replace(episode=episode)

    def begin_if_done() -> Rollout:
        index = rollout.index + 1
        fresh = task.reset(stream_key(seed, Stream.TRAINING_EPISODES, index))
        begun = Rollout(fresh, index, episode.total_reward, rollout.failed_at)
        return jax.tree.map(functools.partial(jnp.where, done), begun, going_on)

    # Under vmap, a cond on this run's own `done` would pay for a reset at every step.
    return jax.lax.cond(run_axis.in_any_run(done), begin_if_done, lambda: going_on), transition


def _advance(
    learner: Learner,
    rollout: Rollout,
    metrics: Metrics,
    *,
    start: Array,
    stop: Array,
    task: JaxTask,
    recipe: Recipe,
    dataset: Batch | None,
    learning: bool,
) -> tuple[Learner, Rollout, Metrics]:
    def one_step(step: Array, carry: Any) -> Any:
        learner, rollout, metrics = carry
        choose = one_run.policy_action if learning else one_run.next_action
        action = choose(learner, rollout.episode.observation, step - 1, recipe)
        rollout, transition = _interact(rollout, action, learner.seed, step, task)
        learner = one_run.remember(learner, transition, step)
        if learning:
            learner, metrics = one_run.learn(learner, step, step, recipe, dataset)
        observed = jnp.concatenate([jnp.ravel(field) for field in transition])
        failing = (rollout.failed_at == 0) & ~one_run.is_healthy(observed, metrics)
        return learner, rollout._replace(failed_at=rollout.failed_at + failing * step), metrics

    # The bounds are traced, so however the steps are split into calls, one program makes them.
    return jax.lax.fori_loop(start + 1, stop + 1, one_step, (learner, rollout, metrics))


first_rollout = jax.jit(_first_rollout, static_argnames="task")
advance = run_axis.over_runs(_advance, donate=[0, 1], static=["task", "recipe", "learning"])
_learn = run_axis.over_runs(one_run.learn, static=["recipe"])


class JaxStepper:
    """A `Stepper`. Nothing leaves the device between events but one flag per run."""

    def __init__(self, stack: Stack, task: JaxTask) -> None:
        self.stack = stack
        self._task = task
        self._shapes = first_rollout.eval_shape(np.uint32(0), task)
        self._rollouts: Rollout = run_axis.blank_stack(self._shapes, stack.width)
        self._metrics: Metrics = {}
        self._pace = Pace()

    def admit(self, slot: int, saved: Arrays | None) -> bool:
        if saved is None:
            rollout = jax.device_get(first_rollout(np.uint32(self.stack.seeds[slot]), self._task))
        else:
            rollout = from_named(self._shapes, saved)
        self._rollouts = run_axis.put(self._rollouts, slot, rollout)
        return True

    def networks_changed(self, slots: list[int]) -> None:
        """Actions are chosen within the step that takes them, so none is out of date."""

    def advance(self, until: int, seconds: float) -> None:
        stack = self.stack
        learning = stack.step + 1 >= stack.recipe.first_update_step
        if not learning:
            until = min(until, stack.recipe.first_update_step - 1)
        elif not self._metrics:
            self._metrics, self._pace = self._blank_metrics(), Pace()
        stop = self._pace.begin(stack.step, until)
        stack.learners, self._rollouts, self._metrics = advance(
            stack.learners,
            self._rollouts,
            self._metrics,
            start=np.int32(stack.step),
            stop=np.int32(stop),
            task=self._task,
            recipe=stack.recipe,
            dataset=stack.dataset,
            learning=learning,
        )
        jax.block_until_ready(self._rollouts)
        self._pace.end(seconds)
        stack.step = stop

    def take_failures(self) -> dict[int, Failure]:
        return failures_at(self._rollouts.failed_at, self.stack)

    def metric_rows(self) -> dict[int, Row]:
        rows = self.stack.metric_rows(self._metrics)
        episodes, returns = np.array(self._rollouts.index), np.array(self._rollouts.previous_return)
        for slot, row in rows.items():
            row.update(episodes=int(episodes[slot]), train_return=float(returns[slot]))
        return rows

    def snapshot(self, slot: int) -> Arrays:
        return to_named(run_axis.take(self._rollouts, slot))

    def _blank_metrics(self) -> Metrics:
        step, learn = np.int32(1), functools.partial(_learn, recipe=self.stack.recipe)
        _, shapes = jax.eval_shape(learn, self.stack.learners, step=step, inserted=step)
        return jax.tree.map(lambda x: jax.device_put(np.zeros(x.shape, x.dtype)), shapes)
