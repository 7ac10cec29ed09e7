"""A validated dataset, whatever file it came from."""

import dataclasses
from typing import Any, Self

import numpy as np

from jaxrl.types import Batch, ObservationPart, Spec


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    format: str
    # (transitions, ...), episode after episode. Observations and actions are flat and unscaled.
    transitions: Batch
    lengths: np.ndarray  # (episodes,), in transitions
    returns: np.ndarray  # (episodes,), with the reward of a last row that made no transition
    observation_parts: tuple[ObservationPart, ...]
    action_shape: tuple[int, ...]
    spec: Spec | None  # if the file declares its spaces
    env_name: str | None
    reference_scores: tuple[float, float] | None  # the returns that score 0 and 100
    notes: tuple[str, ...]  # what was assumed in reading it

    def with_episodes(self, episodes: np.ndarray) -> Self:
        """The episodes with these numbers, in the order of the file."""
        chosen = np.zeros(len(self.lengths), bool)
        chosen[episodes] = True
        if chosen.all():
            return self
        rows = np.repeat(chosen, self.lengths)
        return dataclasses.replace(
            self,
            transitions=Batch(*(column[rows] for column in self.transitions)),
            lengths=self.lengths[chosen],
            returns=self.returns[chosen],
        )

    def summary(self) -> dict[str, Any]:
        """What `jaxrl inspect` prints."""
        observations, actions, rewards, masks, *_ = self.transitions
        summary = {
            "format": self.format,
            "transitions": len(rewards),
            "episodes": len(self.lengths),
            "terminals": int((masks == 0).sum()),
            "mean_return": float(self.returns.mean()),
            "std_return": float(self.returns.std()),
            "min_return": float(self.returns.min()),
            "max_return": float(self.returns.max()),
            "mean_length": float(self.lengths.mean()),
            "observation_dim": observations.shape[1],
            "action_dim": actions.shape[1],
            "min_action": float(actions.min()),
            "max_action": float(actions.max()),
            "bytes": sum(column.nbytes for column in self.transitions),
        }
        if self.env_name:
            summary["env_name"] = self.env_name
        if self.reference_scores:
            summary["reference_scores"] = list(self.reference_scores)
            summary["normalized_score"] = normalized_score(
                float(self.returns.mean()), self.reference_scores
            )
        return summary


def normalized_score(episode_return: float, reference_scores: tuple[float, float]) -> float:
    """0 at the first reference, which is usually a random policy's return, and 100 at the other."""
    low, high = reference_scores
    return 100 * (episode_return - low) / (high - low)
