"""`jaxrl.load_policy`: one run's policy from a result folder, with no simulator."""

import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Agent, make_agent
from jaxrl.errors import UserError
from jaxrl.networks import State
from jaxrl.plugins import search_working_directory
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import under_prefix
from jaxrl.training.named_arrays import from_named
from jaxrl.training.stack import state_shapes
from jaxrl.types import Spec


class Policy:
    """A function from raw observations to deterministic actions in the environment's own units."""

    def __init__(self, agent: Agent, state: State, spec: Spec, step: int) -> None:
        self.agent, self.state, self.spec, self.step = agent, jax.device_put(state), spec, step
        self._act = jax.jit(lambda state, flat: agent.act(state, spec.normalize(flat)))

    def __call__(self, observations: Any) -> np.ndarray:
        """One observation gives `action_shape`, and a batch gives `(..., *action_shape)`.

        Observations are as the environment gives them, dicts included, or already flattened to
        `(..., observation_dim)`. A discrete action is an integer.
        """
        actions = self.spec.to_env_units(self.act(self._flatten(observations)))
        return actions if self.spec.is_discrete else actions.astype(np.float32)

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Flat `(..., observation_dim)` to `(..., action_dim)` as the agent gives them."""
        return np.asarray(self._act(self.state, observations))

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
    config = folder.existing_config()
    checkpoint = folder.find_checkpoint(seed, step)
    agent, spec = _stored_agent(config, folder), Spec.from_json(config["spec"])
    state = from_named(state_shapes(agent, spec), under_prefix("state", checkpoint.arrays()))
    return Policy(agent, state, spec, checkpoint.step)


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
