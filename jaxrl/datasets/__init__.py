"""Reads, validates and writes offline datasets, without importing JAX."""

from jaxrl._moved import moved_names
from jaxrl.datasets.dataset import Dataset
from jaxrl.datasets.minari_writing import write_minari
from jaxrl.datasets.reading import read_dataset
from jaxrl.types import Batch

__all__ = ["Batch", "Dataset", "ParallelReplayBuffer", "read_dataset", "write_minari"]

__getattr__ = moved_names(__name__)
