"""The replay buffer of the object API, under the name that its scripts import."""

from jaxrl.compat.replay_buffer import ParallelReplayBuffer
from jaxrl.types import Batch

__all__ = ["Batch", "ParallelReplayBuffer"]
