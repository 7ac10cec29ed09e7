"""Advances and evaluates a stack whose environments are written in JAX, in one compiled loop."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents import Agent
from jaxrl.envs.jax_task import Episode, JaxTask
from jaxrl.networks import State
from jaxrl.storage.folder import Failure
from jaxrl.storage.tensors import Arrays
from jaxrl.streams import Stream, stream_key
from jaxrl.training import learner as one_run
from jaxrl.training import run_axis
from jaxrl.training.evaluation import Policies, scores
from jaxrl.training.learner import Learner, Recipe
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.training.stack import Stack
from jaxrl.training.stepper import Pace, failures_at
from jaxrl.types import Array, Batch, Metrics, Row, Spec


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

    def networks_changed(self) -> None:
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


def _play(
    agent: Agent,
    state: State,
    seed: Array,
    *,
    step: Array,
    task: JaxTask,
    spec: Spec,
    episodes: int,
) -> tuple[Array, Array]:
    """The returns and lengths of whole episodes, both `(episodes,)`."""

    def play_one(key: Array) -> tuple[Array, Array]:
        def one_step(carry: Any) -> Any:
            episode, length, _ = carry
            action = agent.act(state, spec.normalize(episode.observation))
            episode, _, _, done = task.step(episode, action, jax.random.fold_in(key, length + 1))
            return episode, length + 1, done

        first = (task.reset(jax.random.fold_in(key, 0)), jnp.int32(0), jnp.bool_(False))
        episode, length, _ = jax.lax.while_loop(lambda carry: ~carry[2], one_step, first)
        return episode.total_reward, length

    keys = jax.random.split(stream_key(seed, Stream.EVALUATION_EPISODES, step), episodes)
    return jax.vmap(play_one)(keys)


play = run_axis.over_runs(_play, static=["task", "spec", "episodes"])


class JaxEvaluator:
    """An `Evaluator` that plays all episodes of all slots in one call."""

    def __init__(self, task: JaxTask, spec: Spec, episodes: int) -> None:
        self._play = functools.partial(play, task=task, spec=spec, episodes=episodes)

    def __call__(self, policies: Policies, cancelled: Callable[[], bool]) -> dict[int, Row]:
        seeds = np.array([policies.seeds.get(slot, 0) for slot in range(policies.width)], np.uint32)
        played = self._play(policies.agents, policies.states, seeds, step=np.int32(policies.step))
        returns, lengths = jax.device_get(played)
        return {slot: scores(returns[slot].astype(float), lengths[slot]) for slot in policies.seeds}
