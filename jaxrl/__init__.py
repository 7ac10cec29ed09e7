"""Train many reinforcement-learning seeds at once, with exact resume."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl.errors import UserError
    from jaxrl.storage.results import Results
    from jaxrl.training.launch import train
    from jaxrl.training.policy import load_policy
    from jaxrl.training.signals import Interrupted
    from jaxrl.types import Batch, Spec

__version__ = "0.1.0"
__all__ = ["Batch", "Interrupted", "Results", "Spec", "UserError", "load_policy", "train"]

# Imported on first use, so that `--help` and the simulator processes never wait for JAX.
_HOMES = {
    "Batch": "jaxrl.types",
    "Interrupted": "jaxrl.training.signals",
    "Results": "jaxrl.storage.results",
    "Spec": "jaxrl.types",
    "UserError": "jaxrl.errors",
    "load_policy": "jaxrl.training.policy",
    "train": "jaxrl.training.launch",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
