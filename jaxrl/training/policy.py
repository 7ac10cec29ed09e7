"""`jaxrl.load_policy`: one run's policy from a result folder, with no simulator."""

import importlib.util
import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Agent, make_agent
from jaxrl.errors import UserError, name_seeds
from jaxrl.networks import State
from jaxrl.plugins import search_working_directory
from jaxrl.storage.checkpoints import Checkpoint, Checkpoints, read_checkpoint
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import under_prefix
from jaxrl.training.named_arrays import from_named
from jaxrl.training.stack import state_shapes
from jaxrl.types import Spec


class Policy:
    """A function from raw observations to deterministic actions in the environment's own units."""

    def __init__(self, agent: Agent, state: State, spec: Spec, step: int) -> None:
        self.agent, self.state, self.spec, self.step = agent, jax.device_put(state), spec, step
        self._act = jax.jit(agent.act)

    def __call__(self, observations: Any) -> np.ndarray:
        """One observation gives `action_shape`, and a batch gives `(..., *action_shape)`.

        Observations are as the environment gives them, dicts included, or already flattened to
        `(..., observation_dim)`.
        """
        actions = np.asarray(self._act(self.state, self._flatten(observations)))
        return self.spec.to_env_units(actions).astype(np.float32)

    def _flatten(self, observations: Any) -> np.ndarray:
        spec = self.spec
        is_flat = isinstance(observations, np.ndarray | jax.Array) and observations.shape[-1:] == (
            spec.observation_dim,
        )
        try:
            if is_flat and spec.observation_parts[0].path:
                return np.asarray(observations, np.float32)
            return spec.flatten(observations)
        except (ValueError, LookupError, TypeError) as error:
            if is_flat:
                return np.asarray(observations, np.float32)
            layout = {
                "/".join(map(str, x.path)) or "array": x.shape for x in spec.observation_parts
            }
            raise UserError(f"This policy takes observations of {layout}: {error}.") from error


def load_policy(save_dir: str | os.PathLike[str], seed: int, step: int | None = None) -> Policy:
    """The policy of `seed` at its newest intact checkpoint, or at the checkpoint of `step`."""
    folder = ResultFolder(Path(save_dir))
    config = folder.read_config()
    if config is None:
        raise UserError(f"{folder.path} is not a result folder: it has no config.json.")
    if seed not in config["seeds"]:
        raise UserError(f"{folder.path} has no seed {seed!r}, only {name_seeds(config['seeds'])}.")
    checkpoint = _find_checkpoint(folder.run(seed).checkpoints, seed, step)
    agent, spec = _stored_agent(config, folder), Spec.from_json(config["spec"])
    state = from_named(state_shapes(agent, spec), under_prefix("state", checkpoint.arrays()))
    return Policy(agent, state, spec, checkpoint.step)


def _find_checkpoint(checkpoints: Checkpoints, seed: int, step: int | None) -> Checkpoint:
    if step is not None:
        paths = {saved: path for path, saved in checkpoints.paths().items()}
        if step not in paths:
            raise UserError(f"Seed {seed} has no checkpoint at step {step}, only {sorted(paths)}.")
        return read_checkpoint(paths[step])
    checkpoint, damage = checkpoints.newest_intact(with_replay=False)
    if checkpoint is None:
        raise UserError(f"Seed {seed} has no checkpoint yet.")
    if damage:
        warnings.warn(f"{damage[0]}; using the one at step {checkpoint.step:,}.", stacklevel=3)
    return checkpoint


def _stored_agent(config: Mapping[str, Any], folder: ResultFolder) -> Agent:
    """The folder's agent. A folder may come from anyone, so code inside it is never imported."""
    algo = config["algo"]
    package = algo.partition(":")[0].partition(".")[0]
    if ":" in algo and package not in sys.modules:
        search_working_directory()
        found = importlib.util.find_spec(package) if package.isidentifier() else None
        places = [found.origin, *(found.submodule_search_locations or ())] if found else []
        inside = (folder.path, folder.path.resolve())
        if any(Path(x).absolute().is_relative_to(root) for x in places if x for root in inside):
            raise UserError(
                f"The agent {algo} is defined inside {folder.path}, and opening a folder runs "
                f"none of its code. If you trust it, `import {package}` first."
            )
    return make_agent(algo, config["hyperparameters"])
