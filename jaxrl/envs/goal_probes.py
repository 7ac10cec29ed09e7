"""Collects evidence of how a goal environment pays: real steps, and its answers about goals."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxrl.envs.goals import GoalColumns
from jaxrl.envs.host import HostEnv
from jaxrl.envs.trial import layers_of
from jaxrl.errors import UserError, describe
from jaxrl.streams import root_key
from jaxrl.types import Spec
from jaxrl.types.masks import legal_actions

if TYPE_CHECKING:
    from jaxrl.envs.jax_task import JaxTask

STEPS, MOST_STEPS_PER_EPISODE = 1000, 50  # short episodes, to see many goals
_LINES, _HALVINGS = 32, 24
_MARGIN = 1e-3  # of the way to a change of reward, by which probes stay on either side of it
Question = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Outcomes(NamedTuple):
    """Pairs of flat goals `(rows, size)`, and what each gave, `(rows,)`."""

    achieved: np.ndarray
    desired: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray | None  # None if the environment has no way to say


def random_steps(env: "HostEnv | JaxTask", columns: GoalColumns) -> Outcomes:
    """Plays `STEPS` random actions. Every launch plays the same ones."""
    rng, rows = np.random.default_rng(0), list[Any]()
    play = _on_host(env, rng) if isinstance(env, HostEnv) else _in_jax(env, rng)
    while len(rows) < STEPS:
        for _, row in zip(range(MOST_STEPS_PER_EPISODE), play(len(rows)), strict=False):
            rows.append(row)
    observations, rewards, terminated = map(np.array, zip(*rows, strict=True))
    achieved, desired = observations[:, columns.achieved], observations[:, columns.desired]
    return Outcomes(achieved, desired, rewards, terminated)


def answers(original: Any, steps: Outcomes, shape: tuple[int, ...], env_name: str) -> Outcomes:
    """Asks the environment about goals such as hindsight would choose, and about borderline ones.

    Raises:
        UserError: If it has no `compute_reward` that works on two goals alone.
    """
    reward_of = _question(original, "compute_reward", shape, env_name)
    if reward_of is None:
        raise UserError(
            f"hindsight needs {env_name} to have a method compute_reward(achieved_goal, "
            "desired_goal, info), as Gymnasium's goal environments do. Add one."
        )
    rng, reached = np.random.default_rng(0), steps.achieved
    later = (np.arange(len(reached)) + rng.geometric(0.2, len(reached)) - 1) % len(reached)
    others = [reached, reached[later], rng.permutation(reached), rng.permutation(steps.desired)]
    achieved, desired = np.tile(reached, (len(others), 1)), np.concatenate(others)
    rewards = reward_of(achieved, desired)
    if len(np.unique(rewards)) == 2:
        lines = rng.choice(np.flatnonzero(rewards != rewards[0]), _LINES)
        starts, ends = _around_the_edge(reward_of, achieved[lines], desired[lines], rewards[0])
        achieved, desired = np.r_[achieved, starts], np.r_[desired, ends]
        rewards = np.r_[rewards, reward_of(starts, ends)]
    terminated = None
    if ends_of := _question(original, "compute_terminated", shape, env_name):
        with contextlib.suppress(NotImplementedError):  # as in the base class GoalEnv
            terminated = ends_of(achieved, desired) != 0
    return Outcomes(achieved, desired, rewards, terminated)


def _around_the_edge(
    reward_of: Question, achieved: np.ndarray, missed: np.ndarray, paid: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns pairs just before and after the reward changes, on each line to a missed goal."""
    is_grid = (achieved % 1 == 0).all() and (missed % 1 == 0).all()

    def along(shares: np.ndarray) -> np.ndarray:
        goals = achieved + shares[:, None] * (missed - achieved)
        return (np.rint(goals) if is_grid else goals).astype(np.float32)

    inside, outside = np.zeros(len(achieved)), np.ones(len(achieved))
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        is_paid = reward_of(achieved, along(middle)) == paid
        inside, outside = np.where(is_paid, middle, inside), np.where(is_paid, outside, middle)
    sides = along(inside * (1 - _MARGIN)), along(np.minimum(outside * (1 + _MARGIN), 1))
    return np.r_[achieved, achieved], np.concatenate(sides)


def _question(original: Any, name: str, shape: tuple[int, ...], env_name: str) -> Question | None:
    """Returns the environment's method as a function of flat goals, or None if it has none."""
    method = next((getattr(x, name) for x in layers_of(original) if hasattr(x, name)), None)
    if method is None:
        return None

    def ask(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        # One pair at a time, since some environments' methods are wrong for a batch.
        pairs = zip(
            *(x.astype(float).reshape(-1, *shape) for x in (achieved, desired)), strict=True
        )
        try:
            return np.array([np.asarray(method(*pair, {}), float).item() for pair in pairs])
        except Exception as error:
            if isinstance(error, NotImplementedError) and name == "compute_terminated":
                raise
            raise UserError(
                f"hindsight needs the {name} of {env_name} to work on two goals and an empty "
                f"info, since no info is stored. It fails: {describe(error)}"
            ) from error

    return ask


def _random_action(spec: Spec, observation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    action = rng.uniform(-1, 1, spec.action_dim).astype(np.float32)
    if spec.has_action_mask:  # of discrete actions, the one with the highest value is taken
        action[~legal_actions(observation, len(action))] = -2
    return action


def _on_host(env: HostEnv, rng: np.random.Generator) -> Callable[[int], Iterator[Any]]:
    def play(seed: int) -> Iterator[Any]:
        observation, done = env.reset(seed), False
        while not done:
            action = _random_action(env.spec, observation, rng)
            observation, reward, terminated, done, _ = env.step(action)
            yield observation, reward, terminated

    return play


def _in_jax(task: "JaxTask", rng: np.random.Generator) -> Callable[[int], Iterator[Any]]:
    import jax

    reset = jax.jit(lambda seed: task.reset(root_key(seed)))
    step = jax.jit(lambda episode, action, seed: task.step(episode, action, root_key(seed)))

    def play(seed: int) -> Iterator[Any]:
        episode, done = reset(seed), False
        while not done:
            action = _random_action(task.spec, episode.observation, rng)
            episode, reward, terminated, done = step(episode, action, rng.integers(2**31))
            yield jax.device_get((episode.observation, reward, terminated))

    return play
