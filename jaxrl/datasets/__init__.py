"""Offline datasets: reading, validating, and writing them. It imports no JAX."""

from typing import Any

from jaxrl.datasets.dataset import Dataset
from jaxrl.datasets.minari_format import write_minari
from jaxrl.datasets.reading import read_dataset
from jaxrl.types import Batch

__all__ = ["Batch", "Dataset", "ParallelReplayBuffer", "read_dataset", "write_minari"]


def __getattr__(name: str) -> Any:
    # The replay buffer of the object API, under the name that its scripts import.
    if name == "ParallelReplayBuffer":
        from jaxrl.compat.replay_buffer import ParallelReplayBuffer

        return ParallelReplayBuffer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
