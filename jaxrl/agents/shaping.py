"""The scaling and shifting of rewards, which every offline agent with a critic shares."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from jaxrl.agents.base import Agent
from jaxrl.errors import UserError
from jaxrl.fields import Finite, Positive
from jaxrl.hyperparameters import static
from jaxrl.types import Array, Batch

NORMALIZED_RANGE = 1000.0  # as in ikostrikov/implicit_q_learning
_DIGITS = 6  # of a measured range: what float32 rewards hold, and what any machine's sums agree on
# The hyperparameters that change rewards, each with the value at which it does nothing.
_NEUTRAL = {"reward_scale": 1.0, "reward_bias": 0.0, "return_range": None, "reward_bonus": 0.0}


class ShapedRewards(Agent):
    """A base class for agents whose critics learn from scaled and shifted rewards.

    The critic's loss must pass the batch's rewards through `shape_rewards`. Logged returns and
    rewards stay the environment's own. Among several base classes, list this one first.

    Attributes:
        reward_scale: The factor by which rewards are multiplied.
        reward_bias: The constant that is added to rewards after scaling.
        normalize_rewards: Whether rewards are first multiplied by 1,000 / `return_range`.
        return_range: The best episode's return minus the worst one's, for `normalize_rewards`. If
            it is None, training measures it on the training episodes, and records it.
        narrow_config: Class constant. The config to suggest if the critic fails on narrow data.
    """

    reward_scale: Finite = 1.0
    reward_bias: Finite = 0.0
    normalize_rewards: bool = static(False)
    return_range: Positive | None = None

    narrow_config: ClassVar[str | None] = None

    def shape_rewards(self, rewards: Array) -> Array:
        scale = self.reward_scale
        if self.return_range is not None:
            scale = scale * NORMALIZED_RANGE / self.return_range
        return scale * rewards + self.reward_bias

    def with_return_range(self, transitions: Batch | None) -> Self:
        """Measures `return_range`, if `normalize_rewards` needs it and it was not given.

        Args:
            transitions: The training episodes, one after another, `(rows, ...)`. None if there is
                no dataset.

        Returns:
            The agent to train.

        Raises:
            UserError: If there is no dataset, or if all of its episodes have the same return.
        """
        if not self.normalize_rewards or self.return_range is not None:
            return self
        if transitions is None:
            raise UserError(
                "normalize_rewards has no dataset to measure returns on. Give "
                "--config.return_range, which an offline run has recorded in its config.json."
            )
        returns = np.add.reduceat(transitions.rewards, episode_starts(transitions), dtype=float)
        if np.ptp(returns) <= 10**-_DIGITS * np.abs(returns).max():
            raise UserError(
                f"normalize_rewards divides by the range of the returns, but every training "
                f"episode's return is {returns[0]:g}. Turn it off, and use reward_scale."
            )
        return self.replace(return_range=float(f"{np.ptp(returns):.{_DIGITS}g}"))

    def mistake(self) -> str | None:
        if self.return_range is not None and not self.normalize_rewards:
            return "return_range is only for normalize_rewards. Turn that on, or leave it out."
        return super().mistake()


def rewards_for_loss(agent: Agent, base: type[Agent], rewards: Array) -> Array:
    """Shapes rewards for TD3+BC's or CRR's loss, unless a subclass sees to that itself.

    Args:
        agent: The agent that is trained.
        base: Its built-in class.
        rewards: The rewards that the built-in loss was given, `(batch_size,)`.
    """
    return rewards if own_shaping(agent, base) else agent.shape_rewards(rewards)


def own_shaping(agent: Agent, base: type[Agent]) -> str | None:
    """Returns a note if a subclass has both its own shaping and its own loss, or else None.

    In release 0.1, subclasses of TD3+BC and CRR had to shape rewards before they passed them on.
    Shaping them again would change what such a class learns.

    Args:
        agent: The agent that is trained.
        base: Its built-in class.
    """
    own = {name for cls in type(agent).__mro__ if cls not in base.__mro__ for name in vars(cls)}
    shaping = own & {"shape_rewards", "reward_scale", "reward_bias"}
    losses = own & {"critic_target", "critic_loss", "update"}
    if not (shaping and losses):
        return None
    return (
        f"{type(agent).__name__} has its own {min(shaping)} and {min(losses)}, so the loss of "
        f"{base.__name__} takes rewards as they are passed to it. Call shape_rewards on them first."
    )


def episode_starts(transitions: Batch) -> np.ndarray:
    """Returns the first row of each episode, `(episodes,)`."""
    return np.flatnonzero(np.r_[1, transitions.dones[:-1]])


def shaping_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """Lists how two sets of hyperparameters scale values differently, as "name 1.0 to 2.0"."""
    pairs = {name: (before.get(name, x), now.get(name, x)) for name, x in _NEUTRAL.items()}
    if "max_value" in before.keys() & now.keys():  # a categorical critic's atoms are not stored
        pairs["max_value"] = before["max_value"], now["max_value"]
    return [f"{name} {old} to {new}" for name, (old, new) in pairs.items() if old != new]
