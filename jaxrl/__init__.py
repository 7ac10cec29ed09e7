"""Train many reinforcement-learning seeds at once, with exact resume."""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl import _moved

if TYPE_CHECKING:
    from jaxrl.analysis.methods import Curves, load_results
    from jaxrl.config import read_config
    from jaxrl.config.sweeps import choice, grid, log_uniform, uniform, variants
    from jaxrl.errors import UserError
    from jaxrl.launch.signals import Interrupted
    from jaxrl.launch.train import train
    from jaxrl.policies.loading import Policy, export_policy, load_policy
    from jaxrl.storage.results import Results, RunResult
    from jaxrl.studies.running import run_study
    from jaxrl.studies.status import RunStatus
    from jaxrl.types import Batch, Spec

_moved.install_import_hook()

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Curves",
    "Interrupted",
    "Policy",
    "Results",
    "RunResult",
    "RunStatus",
    "Spec",
    "UserError",
    "choice",
    "export_policy",
    "grid",
    "load_policy",
    "load_results",
    "log_uniform",
    "read_config",
    "run_study",
    "train",
    "uniform",
    "variants",
]

# Imported on first use, so that `--help` and the simulator processes never wait for JAX.
_HOMES = {
    "Batch": "jaxrl.types",
    "Interrupted": "jaxrl.launch.signals",
    "Results": "jaxrl.storage.results",
    "Curves": "jaxrl.analysis.methods",
    "Policy": "jaxrl.policies.loading",
    "RunResult": "jaxrl.storage.results",
    "RunStatus": "jaxrl.studies.status",
    "Spec": "jaxrl.types",
    "UserError": "jaxrl.errors",
    "export_policy": "jaxrl.policies.loading",
    "load_policy": "jaxrl.policies.loading",
    "load_results": "jaxrl.analysis.methods",
    "read_config": "jaxrl.config",
    "run_study": "jaxrl.studies.running",
    "train": "jaxrl.launch.train",
    **dict.fromkeys(
        ("choice", "grid", "log_uniform", "uniform", "variants"), "jaxrl.config.sweeps"
    ),
}
_PACKAGES = ("agents", "datasets", "envs", "fields", "networks", "plasticity", "testing")


def __dir__() -> list[str]:
    return sorted([*__all__, *_PACKAGES, "__version__"])


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"jaxrl.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
