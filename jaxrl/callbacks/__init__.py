"""Callbacks watch a run's events, and may stop it early. Importing this package imports no JAX."""

from jaxrl.callbacks.base import Callback
from jaxrl.callbacks.events import Event, Failed, Logged, Note, Progress, Saved, Stopped
from jaxrl.callbacks.tensorboard import TensorBoard

__all__ = [
    "Callback",
    "Event",
    "Failed",
    "Logged",
    "Note",
    "Progress",
    "Saved",
    "Stopped",
    "TensorBoard",
]
