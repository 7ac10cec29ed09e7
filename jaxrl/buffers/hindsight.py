"""Hindsight relabelling (Andrychowicz et al., 2017, arXiv:1707.01495), done as rows are drawn.

The buffer keeps the transitions as they happened, so there is nothing more to save or to resume.
"""

import dataclasses
from typing import Literal, Protocol

import jax
import jax.numpy as jnp

from jaxrl.buffers.rows import Rows, count_rows, dones_at, gather
from jaxrl.buffers.stores import Edit, newer_rows
from jaxrl.types import Array, Batch


class GoalTask(Protocol):
    """The goals within flat observations `(rows, observation_dim)`, and what they pay."""

    @property
    def longest_episode(self) -> int: ...

    def achieved(self, observations: Array) -> Array:
        """Returns the achieved goals, `(rows, size)`."""

    def with_desired(self, observations: Array, goals: Array) -> Array:
        """Returns the observations with other desired goals."""

    def outcome(self, observations: Array) -> tuple[Array, Array]:
        """Returns the reward of a step to each observation, and whether its goal terminates it."""


@dataclasses.dataclass(frozen=True)
class Hindsight:
    """Gives a share of the drawn rows a goal that their episode went on to achieve.

    "future" takes the goal that this transition or any later one achieved, each as likely. "final"
    takes the last one's. An episode that is still under way counts as far as it has come.
    """

    task: GoalTask
    strategy: Literal["future", "final"]
    share: float

    def edit_for(self, rows: Rows, index: Array, inserted: Array, stride: int, key: Array) -> Edit:
        """Chooses goals for the `(size,)` rows, and returns the function that puts them in."""
        share_key, goal_key = jax.random.split(key)
        is_chosen = jax.random.bernoulli(share_key, self.share, index.shape)
        ahead = self._steps_left(rows, index, inserted, stride)
        if self.strategy == "future":
            ahead = jax.random.randint(goal_key, index.shape, 0, ahead + 1)
        later = gather(rows, (index + stride * ahead) % count_rows(rows))
        goals = self.task.achieved(later.next_observations)

        def edit(transitions: Batch) -> Batch:
            both = self._with_goals(transitions, goals), transitions
            return Batch._make(jax.vmap(jnp.where)(is_chosen, *x) for x in zip(*both, strict=True))

        return edit

    def _steps_left(self, rows: Rows, index: Array, inserted: Array, stride: int) -> Array:
        """Returns how many stored transitions follow each row within its episode."""
        capacity = count_rows(rows)
        offsets = jnp.arange(min(self.task.longest_episode, -(-capacity // stride)))[None]
        dones = dones_at(rows, (index[:, None] + stride * offsets) % capacity)
        to_the_end = jnp.where(dones > 0, offsets, offsets.size - 1).min(1)
        return jnp.minimum(to_the_end, newer_rows(rows, index, inserted) // stride)

    def _with_goals(self, transitions: Batch, goals: Array) -> Batch:
        next_observations = self.task.with_desired(transitions.next_observations, goals)
        rewards, ends = self.task.outcome(next_observations)
        # A termination that the old goal does not explain, such as a fall, stays.
        _, ended_at_goal = self.task.outcome(transitions.next_observations)
        masks = jnp.where(ends, 0, jnp.maximum(transitions.masks, ended_at_goal))
        return transitions._replace(
            observations=self.task.with_desired(transitions.observations, goals),
            rewards=rewards.astype(transitions.rewards.dtype),
            masks=masks,
            dones=jnp.maximum(transitions.dones, ends),
            next_observations=next_observations,
        )
