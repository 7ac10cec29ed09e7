"""Where a goal environment keeps its goals, and the rules that recompute its rewards on the device.

A host environment's `compute_reward` is NumPy, which compiled code cannot call. So hindsight uses a
rule in its place, which goal_trial.py has found and checked.
"""

import dataclasses
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxrl.errors import UserError
from jaxrl.system.plugins import load_object
from jaxrl.types import Array, Spec
from jaxrl.types.masks import without_mask

NORMS = {2: "Euclidean", 1: "Manhattan", math.inf: "largest per-axis"}


def distances(achieved: Array, desired: Array, norm: float) -> Array:
    """Returns the distances `(rows,)` between flat goals `(rows, size)`, in NumPy or in JAX."""
    return _library_of(achieved).linalg.norm(achieved - desired, ord=norm, axis=-1)


@dataclasses.dataclass(frozen=True)
class Sparse:
    """A rule with one reward within `radius` of the goal, and another beyond it."""

    norm: float
    radius: float
    reached: float
    missed: float
    ends_episode: bool = False

    def __call__(self, achieved: Array, desired: Array) -> tuple[Array, Array]:
        is_reached = distances(achieved, desired, self.norm) <= self.radius
        rewards = _library_of(achieved).where(is_reached, self.reached, self.missed)
        return rewards, is_reached & self.ends_episode

    def __str__(self) -> str:
        return (
            f"{self.reached:g} within a {NORMS[self.norm]} distance of {self.radius:g}, and "
            f"{self.missed:g} beyond it; reaching the goal "
            f"{'ends' if self.ends_episode else 'does not end'} the episode"
        )


@dataclasses.dataclass(frozen=True)
class Dense:
    """A rule whose reward falls with the distance d from the goal, and which ends no episode."""

    norm: float
    form: Literal["-d", "exp(-d)"]

    def __call__(self, achieved: Array, desired: Array) -> tuple[Array, Array]:
        d = distances(achieved, desired, self.norm)
        return -d if self.form == "-d" else _library_of(d).exp(-d), d < 0

    def __str__(self) -> str:
        return f"{self.form} at a {NORMS[self.norm]} distance of d; no goal ends an episode"


@dataclasses.dataclass(frozen=True)
class Own:
    """A rule that is the user's `--goal_outcome`, a JAX function of one pair of goals."""

    reference: str
    shape: tuple[int, ...]
    # The function itself, so that one which a notebook defines anew is also compiled anew.
    definition: Any = dataclasses.field(default=None, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves the function out, so that a simulator's process need not import it, and JAX."""
        return Own, (self.reference, self.shape)

    def __call__(self, achieved: Array, desired: Array) -> tuple[Array, Array]:
        import jax
        import jax.numpy as jnp

        goals = (jnp.reshape(x, (-1, *self.shape)) for x in (achieved, desired))
        rewards, terminated = jax.vmap(self.definition or load_object(self.reference))(*goals)
        rows = len(achieved)
        return rewards.astype(jnp.float32).reshape(rows), terminated.astype(bool).reshape(rows)

    def __str__(self) -> str:
        return f"by {self.reference}"


# Each takes flat goals `(rows, size)`, and returns the rewards and the terminations, `(rows,)`.
Rule = Sparse | Dense | Own


class GoalColumns(NamedTuple):
    """The places of the two goals within a flat observation."""

    achieved_at: int
    desired_at: int
    shape: tuple[int, ...]

    @classmethod
    def of(cls, spec: Spec, env_name: str) -> "GoalColumns":
        """Finds the goals. Raises `UserError` if the observations have none."""
        found, start = {}, 0
        for part in without_mask(spec).observation_parts:
            if not part.categories:
                found[part.path] = start, part.shape
            start += part.size
        achieved, desired = found.get(("achieved_goal",)), found.get(("desired_goal",))
        if not (achieved and desired and achieved[1] == desired[1]):
            raise UserError(
                "hindsight needs a goal environment, whose observation is a dict with the arrays "
                f"achieved_goal and desired_goal in one shape. That of {env_name} is not. Leave "
                "--hindsight out, or remove any wrapper that flattens the observation."
            )
        return cls(achieved[0], desired[0], achieved[1])

    @property
    def achieved(self) -> slice:
        return slice(self.achieved_at, self.achieved_at + math.prod(self.shape))

    @property
    def desired(self) -> slice:
        return slice(self.desired_at, self.desired_at + math.prod(self.shape))


class Goals(NamedTuple):
    """All that hindsight needs to know about an environment."""

    columns: GoalColumns
    rule: Rule
    longest_episode: int
    reward_at_goal: float = 0.0
    pays_only_near_goal: bool = False  # whether the reward is 0 further away

    def achieved(self, observations: Array) -> Array:
        return observations[:, self.columns.achieved]

    def with_desired(self, observations: Array, goals: Array) -> Array:
        """Returns observations `(rows, observation_dim)` that desire `goals` instead."""
        before, after = self.columns.desired.start, self.columns.desired.stop
        parts = [observations[:, :before], goals, observations[:, after:]]
        return _library_of(goals).concatenate(parts, axis=1)

    def outcome(self, observations: Array) -> tuple[Array, Array]:
        """Returns the rewards and terminations `(rows,)` of steps that led to `observations`."""
        return self.rule(self.achieved(observations), observations[:, self.columns.desired])


def _library_of(array: Array) -> Any:
    if isinstance(array, np.ndarray):  # a launcher that computes with JAX cannot fork its workers
        return np
    import jax.numpy as jnp

    return jnp
