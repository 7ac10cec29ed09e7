"""A validated dataset, whatever file it came from."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrl.types import Batch, ObservationPart, Spec
from jaxrl.types.frames import Frames, FrameTree


class StoredEnv(NamedTuple):
    """The Gymnasium environment in which a Minari dataset's policies are meant to be scored."""

    id: str
    kwargs: dict[str, Any]
    time_limit: int | None
    wrappers: tuple[str, ...]  # their names
    is_for_evaluation: bool  # False if it is simply the one that the data were recorded in


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """A validated offline dataset, as `read_dataset` returns it.

    Attributes:
        name: The path or id by which the dataset was read.
        format: The name of its file format, such as "Minari" or "CSV".
        transitions: A `Batch` of float32 arrays `(transitions, ...)`, episode after episode.
            Observations and actions are flat, and keep the file's own units. With `frames`,
            observations are int32 frame numbers `(transitions, stack)`, oldest first.
        lengths: The number of transitions in each episode, `(episodes,)`.
        returns: Each episode's return, `(episodes,)`. It includes the reward of a last row that
            made no transition.
        observation_parts: The arrays that make up one observation before it is flattened,
            or with `frames`, one frame.
        action_shape: The shape of one action in the file.
        spec: The spaces, if the file declares them.
        env_name: The environment that the data came from, if the file says.
        reference_scores: The returns that score 0 and 100, if they are known.
        notes: Messages for the user about what was assumed in reading the file.
        has_rewards: Whether the file has rewards. If not, `transitions` has zeros in their place,
            and `returns` is NaN.
        evaluation_env: The environment for which `reference_scores` hold, if the file says.
        frames: If it was read with `pixels`, each distinct frame once, uint8
            `(frames, frame_bytes)`. `stacks` looks them up.
        images: The places of the images in `observation_parts`, if there are `frames`.
        parts_in_file: The arrays of one observation as the file has them, if there are `frames`.
        env_flags: The `action_repeat` and the `camera` of the recording, if the file says.
    """

    name: str
    format: str
    transitions: Batch
    lengths: np.ndarray
    returns: np.ndarray
    observation_parts: tuple[ObservationPart, ...]
    action_shape: tuple[int, ...]
    spec: Spec | None
    env_name: str | None
    reference_scores: tuple[float, float] | None
    notes: tuple[str, ...]
    has_rewards: bool = True
    evaluation_env: StoredEnv | None = None
    frames: np.ndarray | None = None
    images: tuple[int, ...] = ()
    parts_in_file: tuple[ObservationPart, ...] = ()
    env_flags: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def stacks(self, numbers: np.ndarray) -> Any:
        """Looks up the observations of a dataset that has `frames`.

        Args:
            numbers: Frame numbers `(..., stack)`, such as some of `transitions.observations`.

        Returns:
            A uint8 array `(..., stack, height, width, channels)`, or dicts and tuples of such
            images and of float32 arrays `(..., stack, *shape)`.
        """
        if self.frames is None:
            raise ValueError("this dataset has no frames, since it was read without pixels=True")
        tree = FrameTree(self.observation_parts, Frames(1, self.images))
        return tree.decode_frames(self.frames[numbers])

    def with_episodes(self, episodes: np.ndarray) -> Self:
        """Selects some of the episodes.

        Args:
            episodes: The numbers of the episodes to keep, `(count,)`, in any order.

        Returns:
            A dataset with only those episodes, in the order of the file. It shares all `frames`.
        """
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
        """Computes the figures that `jaxrl inspect` prints.

        Returns:
            Plain values by name: the counts `transitions`, `episodes` and `terminals`, statistics
            such as `mean_return`, and sizes. `env_name`, `reference_scores` and `normalized_score`
            are there only if they are known. Without rewards, the statistics of returns are None.
            With frames, there are also `images`, `frame_stack`, `frames` and `frame_bytes`.
        """
        observations, actions, rewards, masks, *_ = self.transitions
        statistics: dict[str, Any] = {"mean": np.mean, "std": np.std, "min": np.min, "max": np.max}
        summary = {
            "format": self.format,
            "transitions": len(rewards),
            "episodes": len(self.lengths),
            "terminals": int((masks == 0).sum()),
            **{
                f"{name}_return": float(statistic(self.returns)) if self.has_rewards else None
                for name, statistic in statistics.items()
            },
            "mean_length": float(self.lengths.mean()),
            "observation_dim": observations.shape[1],
            "action_dim": actions.shape[1],
            "min_action": float(actions.min()),
            "max_action": float(actions.max()),
            "bytes": sum(column.nbytes for column in self.transitions),
        }
        if self.frames is not None:
            images = (self.observation_parts[place] for place in self.images)
            summary |= {
                "observation_dim": sum(part.size for part in self.parts_in_file),
                "bytes": summary["bytes"] + self.frames.nbytes,
                "images": {
                    "/".join(map(str, x.path)) or "observation": list(x.shape) for x in images
                },
                "frame_stack": observations.shape[1],
                "frames": len(self.frames),
                "frame_bytes": self.frames.shape[1],
            }
        if self.env_name:
            summary["env_name"] = self.env_name
        if self.reference_scores and self.has_rewards:
            summary["reference_scores"] = list(self.reference_scores)
            # The data's own returns may come from another environment than the reference scores.
            if not (self.evaluation_env and self.evaluation_env.is_for_evaluation):
                summary["normalized_score"] = normalized_score(
                    float(self.returns.mean()), self.reference_scores
                )
        return summary


def normalized_score(episode_return: float, reference_scores: tuple[float, float]) -> float:
    """Rescales a return so that the low reference score gives 0, and the high one gives 100."""
    low, high = reference_scores
    return 100 * (episode_return - low) / (high - low)
