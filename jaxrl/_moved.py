"""The one table of old names, and the import hook that keeps them working."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

# Each old module with its new one. A package takes its modules along, unless they are listed too.
MODULES = {
    "jaxrl.agents.registry": "jaxrl.agents",
    "jaxrl.analysis.curves": "jaxrl.analysis.figures.curves",
    "jaxrl.analysis.returns_file": "jaxrl.analysis.readers.returns_file",
    "jaxrl.analysis.style": "jaxrl.analysis.figures.style",
    "jaxrl.buffers.by_task": "jaxrl.buffers.samplers",
    "jaxrl.buffers.n_step": "jaxrl.buffers.stores",
    "jaxrl.buffers.prioritized": "jaxrl.buffers.sum_tree",
    "jaxrl.buffers.uniform": "jaxrl.buffers.stores",
    "jaxrl.envs.simulators": "jaxrl.envs.vector",
    "jaxrl.console": "jaxrl.system.console",
    "jaxrl.files": "jaxrl.system.files",
    "jaxrl.machine": "jaxrl.system.machine",
    "jaxrl.plugins": "jaxrl.system.plugins",
    "jaxrl.processes": "jaxrl.system.processes",
    "jaxrl.settings": "jaxrl.config.settings",
    "jaxrl.command_settings": "jaxrl.config.commands",
    "jaxrl.sweeps": "jaxrl.config.sweeps",
    "jaxrl.studies.executors": "jaxrl.launch.executors",
    "jaxrl.studies.progress": "jaxrl.launch.monitor",
    "jaxrl.studies.supervision": "jaxrl.launch.workers",
    "jaxrl.studies.training": "jaxrl.launch.assembly",
    "jaxrl.training.policies": "jaxrl.policies",
    "jaxrl.training.regression": "jaxrl.regression",
    "jaxrl.training.launching": "jaxrl.launch",
    "jaxrl.training.launching.launch": "jaxrl.launch.train",
    "jaxrl.training.messages": "jaxrl.callbacks.events",
    "jaxrl.training.job": "jaxrl.jobs.job",
    "jaxrl.training.data": "jaxrl.jobs.data",
    "jaxrl.training.shared_arrays": "jaxrl.jobs.shared_arrays",
}
# Names that scripts for the object API import from packages that `jaxrl.compat` is built on.
NAMES = {
    "jaxrl.agents.DDPGLearner": "jaxrl.compat.learners",
    "jaxrl.agents.SACLearner": "jaxrl.compat.learners",
    "jaxrl.datasets.ParallelReplayBuffer": "jaxrl.compat.replay_buffer",
    # These have left a module that is still there.
    "jaxrl.launch.clusters.Slurm": "jaxrl.launch.slurm",
    "jaxrl.launch.executors.Dask": "jaxrl.launch.clusters",
    "jaxrl.launch.executors.Slurm": "jaxrl.launch.slurm",
}


def install_import_hook() -> None:
    """Makes each old module name import the new module itself, so patches and pickles work."""
    sys.meta_path.insert(0, _OldModules())


def moved_names(package: str) -> Callable[[str], Any]:
    """Returns a `__getattr__` for `package`, which imports its `NAMES` on first use."""

    def find(name: str) -> Any:
        if home := NAMES.get(f"{package}.{name}"):
            return getattr(importlib.import_module(home), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find


def _new_name(old: str) -> str | None:
    package, _, module = old.rpartition(".")
    if old not in MODULES and package in MODULES:
        return f"{MODULES[package]}.{module}"
    return MODULES.get(old)


class _OldModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, fullname: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(fullname, self) if _new_name(fullname) else None

    def exec_module(self, module: ModuleType) -> None:
        # Python gives the importer whatever it finds in sys.modules afterwards.
        sys.modules[module.__name__] = importlib.import_module(str(_new_name(module.__name__)))
