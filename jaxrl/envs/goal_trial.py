"""Finds the rule by which a goal environment pays, and refuses any rule that it contradicts."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl.envs import goal_probes
from jaxrl.envs.goal_probes import Outcomes
from jaxrl.envs.goals import NORMS, Dense, GoalColumns, Goals, Own, Rule, Sparse, distances
from jaxrl.errors import UserError, describe
from jaxrl.system.plugins import load_object
from jaxrl.types import Batch

if TYPE_CHECKING:
    from jaxrl.envs.host import HostEnv
    from jaxrl.envs.jax_task import JaxTask

_OWN_RULE = "Write the rule in JAX, and give it as --goal_outcome module:function."
# Of a dataset's rows, this share may differ from the rule: rounding can move one over the edge.
_ROUNDED_SHARE = 1e-3
_MOST_ROWS_CHECKED = 100_000


def find_goals(
    original: Any, env: "HostEnv | JaxTask", name: str, own: str | None, ends_episode: bool | None
) -> Goals:
    """Returns an environment's goals, with a rule that has reproduced its rewards and terminations.

    Args:
        original: The environment as its own library makes it.
        env: The same environment, as training uses it.
        name: Its name, for messages.
        own: The user's rule, as `module:function`. Without one, a rule is fitted.
        ends_episode: Whether reaching the goal ends an episode, if the user has said so.

    Raises:
        UserError: If no rule is found, or the environment contradicts the rule.
    """
    columns = GoalColumns.of(env.spec, name)
    if env.longest_episode is None:
        raise UserError(
            f"hindsight needs to know how long an episode of {name} can be. Give "
            "--max_episode_steps."
        )
    steps = goal_probes.random_steps(env, columns)
    asked = goal_probes.answers(original, steps, columns.shape, name)
    rule: Rule
    if own:
        rule = _working(Own(own, columns.shape, load_object(own)), asked)
    else:
        rule = _with_ending(_fitted(asked, name), steps, asked, ends_episode, name)
    if problem := _contradiction_by_answers(rule, asked):
        remedy = f"Correct {own}." if own else _OWN_RULE
        raise UserError(f"hindsight would pay as follows: {rule}. But {problem}. {remedy}")
    if problem := _contradiction_by_steps(rule, steps, allowed=0):
        raise UserError(
            f"hindsight would pay as the compute_reward of {name} does: {rule}. But in real steps "
            f"{problem}. What a step gives must follow from its two goals, so remove any wrapper "
            "that changes rewards or goals, and check --goal_ends_episode."
        )
    at_goal = float(asked.rewards[0])  # the first pair is a goal and itself
    pays_only_near_goal = bool(at_goal and (asked.rewards == 0).any())
    return Goals(columns, rule, env.longest_episode, at_goal, pays_only_near_goal)


def for_dataset(goals: Goals, transitions: Batch, name: str, has_rewards: bool) -> Goals:
    """Returns goals that also cover a dataset's episodes. Refuses data that contradict the rule."""
    if has_rewards:
        rows = slice(None, None, len(transitions.rewards) // _MOST_ROWS_CHECKED + 1)
        after, columns = transitions.next_observations[rows], goals.columns
        outcomes = transitions.rewards[rows], transitions.masks[rows] == 0
        steps = Outcomes(after[:, columns.achieved], after[:, columns.desired], *outcomes)
        if problem := _contradiction_by_steps(goals.rule, steps, _ROUNDED_SHARE * len(after)):
            raise UserError(
                f"hindsight would pay as the environment does: {goals.rule}. But in {name} "
                f"{problem}. Use the environment and the env_kwargs that the data came from."
            )
    longest = int(np.diff(np.flatnonzero(np.r_[1, transitions.dones])).max())
    return goals._replace(longest_episode=max(goals.longest_episode, longest))


def _working(rule: Own, asked: Outcomes) -> Own:
    import jax

    try:
        jax.eval_shape(rule, asked.achieved, asked.desired)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"The goal_outcome {rule.reference} fails: {describe(error).splitlines()[0]} It must "
            "be written in JAX, take an achieved and a desired goal, and return two scalars: the "
            "reward, and whether the episode ends."
        ) from error
    return rule


def _fitted(asked: Outcomes, name: str) -> Sparse | Dense:
    for rule in _candidates(asked):
        if not _wrong_rewards(rule, asked).any():
            return rule
    raise UserError(
        f"hindsight cannot reproduce the compute_reward of {name}. It knows rewards that change at "
        f"one distance from the goal, and -d and exp(-d) of the distance d. {_OWN_RULE}"
    )


def _candidates(asked: Outcomes) -> Iterator[Sparse | Dense]:
    is_reached = asked.rewards == asked.rewards[0]  # the first pair is a goal and itself
    for norm in NORMS:
        yield from (Dense(norm, "-d"), Dense(norm, "exp(-d)"))
        if not is_reached.all():
            d = distances(asked.achieved, asked.desired, norm)
            radius = _roundest_between(float(d[is_reached].max()), float(d[~is_reached].min()))
            rewards = asked.rewards[0] + 0, asked.rewards[~is_reached][0]  # -0 becomes 0
            yield Sparse(norm, radius, float(rewards[0]), float(rewards[1]))


def _roundest_between(low: float, high: float) -> float:
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 8))
    return next((x for x in rounded if low < x < high), middle)


def _with_ending(
    rule: Sparse | Dense, steps: Outcomes, asked: Outcomes, ends: bool | None, name: str
) -> Sparse | Dense:
    """Sets `ends_episode` from the user's flag, or else real steps, or `compute_terminated`."""
    assert steps.terminated is not None
    if ends is None:
        seen = set(steps.terminated[_at_goal(rule, steps)].tolist())
        if not seen and asked.terminated is not None:
            seen = {bool(asked.terminated[0])}
        if len(seen) != 1:
            raise UserError(
                f"hindsight cannot tell whether reaching the goal ends an episode of {name}, from "
                "either compute_terminated or random actions. Give --goal_ends_episode=true if it "
                "does, as in panda-gym, or else --goal_ends_episode=false."
            )
        (ends,) = seen
    if isinstance(rule, Sparse):
        return dataclasses.replace(rule, ends_episode=ends)
    if ends:
        raise UserError(
            f"hindsight cannot tell from the dense reward of {name} how near to the goal an "
            f"episode ends. {_OWN_RULE}"
        )
    return rule


def _contradiction_by_answers(rule: Rule, asked: Outcomes) -> str | None:
    if (wrong := _wrong_rewards(rule, asked)).any():
        return f"compute_reward differs: {_example(rule, asked, wrong)}"
    if (
        asked.terminated is not None
        and (wrong := _outcomes(rule, asked)[1] != asked.terminated).any()
    ):
        return f"compute_terminated is {asked.terminated[wrong][0]} {_place(asked, wrong)}"
    return None


def _contradiction_by_steps(rule: Rule, steps: Outcomes, allowed: float) -> str | None:
    """Describes how real steps differ from the rule. They may also end for other reasons."""
    assert steps.terminated is not None
    ends, at_goal = _outcomes(rule, steps)[1], _at_goal(rule, steps)
    if (wrong := _wrong_rewards(rule, steps)).sum() > allowed:
        return _example(rule, steps, wrong)
    if (wrong := ends & ~steps.terminated).sum() > allowed:
        return f"the episode goes on {_place(steps, wrong)}"
    if at_goal.any() and steps.terminated[at_goal].all() and not ends.any():
        return "reaching the goal always ends the episode"
    return None


def _outcomes(rule: Rule, pairs: Outcomes) -> tuple[np.ndarray, np.ndarray]:
    rewards, terminated = rule(pairs.achieved, pairs.desired)
    return np.asarray(rewards), np.asarray(terminated)


def _at_goal(rule: Rule, steps: Outcomes) -> np.ndarray:
    """Marks the steps that were paid the reward for being exactly at the goal."""
    return np.isclose(steps.rewards, _outcomes(rule, steps._replace(achieved=steps.desired))[0])


def _wrong_rewards(rule: Rule, pairs: Outcomes) -> np.ndarray:
    return ~np.isclose(_outcomes(rule, pairs)[0], pairs.rewards, rtol=1e-4, atol=1e-5)


def _example(rule: Rule, pairs: Outcomes, wrong: np.ndarray) -> str:
    ours, theirs = _outcomes(rule, pairs)[0][wrong][0], pairs.rewards[wrong][0]
    return f"the reward is {theirs:g} and not {ours:g} {_place(pairs, wrong)}"


def _place(pairs: Outcomes, wrong: np.ndarray) -> str:
    achieved, desired = (np.array2string(x[wrong][0], precision=4, threshold=8) for x in pairs[:2])
    return f"at {achieved} with the goal {desired}"
