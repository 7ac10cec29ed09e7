"""What the host sends to the device after each step of a stack's simulators."""

from typing import Any

import jax
import numpy as np

from jaxrl.buffers.rows import PackedRows
from jaxrl.training.frame_store import FrameStore, NumberedStep
from jaxrl.training.regime import Regime
from jaxrl.types import Array, Batch


def join(transitions: Batch | NumberedStep, observations: np.ndarray, width: int) -> Any:
    """Turns `(envs, ...)` transitions, and the observations to act on next, into a device's input.

    Vectors travel as one array `(width, envs_per_run, size)`, which is one transfer. Transitions
    with frames must have been through `FrameStore.number`, and travel as a tree.
    """
    # New arrays each time: on a CPU, JAX may use them in place after the call has returned.
    if observations.dtype == np.uint8:
        return jax.tree.map(lambda x: by_run(x, width), (transitions, observations.copy()))
    columns = [x.reshape(len(x), -1) for x in (*transitions, observations)]
    rows = np.concatenate(columns, axis=1, dtype=np.float32)
    return rows.reshape(width, -1, rows.shape[1])


def split(messages: Any, regime: Regime) -> tuple[Batch | NumberedStep, Array]:
    """Returns one run's transitions and its observations to act on next, as `join` got them."""
    if regime.spec.frames:
        return messages
    size = regime.spec.observation_dim
    return PackedRows(messages[:, :-size], size).unpack(), messages[:, -size:]


def blank_messages(regime: Regime, width: int) -> Any:
    """Returns zeros in the shapes that `join` gives."""
    stored = regime.spec.blank_stored(width * regime.num_envs)
    step = FrameStore(regime, width, 1).number(stored, slots=[]) if regime.spec.frames else stored
    return join(step, stored.observations, width)


def by_run(array: np.ndarray, width: int) -> np.ndarray:
    return array.reshape(width, -1, *array.shape[1:])
