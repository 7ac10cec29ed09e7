"""`jaxrl.load_policy`: one run's policy from a result folder or an exported file."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Agent, make_agent
from jaxrl.errors import UserError, name_seeds
from jaxrl.networks import State
from jaxrl.storage.finding import result_folder
from jaxrl.storage.tensors import read_tensors, under_prefix, write_tensors
from jaxrl.system.files import user_path
from jaxrl.system.plugins import lies_within, references_in
from jaxrl.training.fresh import state_shapes
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.types import Spec

_ENV_SETTINGS = ("env_name", "env_kwargs", "action_repeat", "max_episode_steps")


class Policy:
    """A function from raw observations to deterministic actions in the environment's own units."""

    def __init__(
        self, agent: Agent, state: State, spec: Spec, step: int, description: dict[str, Any]
    ) -> None:
        self.description = description  # its seed, and what config.json says of agent and spaces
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


def load_policy(
    save_dir: str | os.PathLike[str],
    seed: int | None = None,
    step: int | None = None,
    *,
    best: str | None = None,
) -> Policy:
    """The policy of `seed` at its newest intact checkpoint, or at the checkpoint of `step`.

    `save_dir` may also be a file from `jaxrl export`. Only a folder of several seeds needs `seed`.
    For a regressor, `best` chooses the model with the lowest validation loss of that name.
    """
    folder = result_folder(save_dir)
    if folder.path.is_file() and best is None:
        return _load_exported(folder.path, seed, step)
    config = folder.existing_config()
    if seed is None and len(config["seeds"]) > 1:
        raise UserError(f"{folder.path} has {name_seeds(config['seeds'])}. Give one as --seed.")
    seed = config["seeds"][0] if seed is None else seed
    refuse_code_from(folder.path, config)
    checkpoint, seed = folder.find_checkpoint(seed, step), int(seed)
    agent, spec = _agent_and_spec(config)
    shapes, arrays, step = state_shapes(agent, spec), checkpoint.arrays(), checkpoint.step
    if best is not None:
        shapes = {name: net.replace(opt_state=None) for name, net in shapes.items()}
        if not (arrays := under_prefix(f"env/best/{best}", arrays)):
            raise UserError(
                f"{folder.path} has no model that is best by {best!r}. A regressor keeps one by "
                "total, action, value and td, from the step of its validation_interval on."
            )
        step = int(arrays["step"])
    state = from_named(shapes, under_prefix("state", arrays))
    description = {key: config[key] for key in ("algo", "hyperparameters", "spec")}
    description["settings"] = {key: config["settings"].get(key) for key in _ENV_SETTINGS}
    if changes := config["settings"].get("eval_env_kwargs"):
        description["settings"]["env_kwargs"] = (
            description["settings"]["env_kwargs"] or {}
        ) | changes
    return Policy(agent, state, spec, step, description | {"seed": seed})


def export_policy(policy: Policy, path: str | os.PathLike[str]) -> Path:
    """Writes a new file that holds only what acting needs, and which `load_policy` opens."""
    if not isinstance(policy, Policy):
        raise UserError(
            "export_policy takes what load_policy returns, and then the new file's path."
        )
    path = user_path(path)
    if path.exists():
        raise UserError(f"{path} exists already. Choose another --out, or delete that file.")
    arrays = to_named(_needed_to_act(policy.agent, policy.state, policy.spec))
    write_tensors(path, arrays, {"policy": policy.description, "step": policy.step})
    return path


def _load_exported(path: Path, seed: int | None, step: int | None) -> Policy:
    file = None if path.suffix in (".json", ".jsonl", ".txt", ".py") else read_tensors(path)
    if not (file and "policy" in file.record):
        raise UserError(f"{path} is no exported policy. Give a result folder, or export from one.")
    description, saved_step = file.record["policy"], file.record["step"]
    if seed not in (None, description["seed"]) or step not in (None, saved_step):
        raise UserError(f"{path} holds only seed {description['seed']} at step {saved_step}.")
    agent, spec = _agent_and_spec(description)
    template = _needed_to_act(agent, state_shapes(agent, spec), spec)
    return Policy(agent, from_named(template, file.arrays), spec, saved_step, description)


def _needed_to_act(agent: Agent, state: State, spec: Spec) -> State:
    """Drops each optimiser state, target and net that `act` can be traced without."""
    observation = spec.blank_transition().observations

    def suffices(candidate: State) -> bool:
        try:
            jax.eval_shape(agent.act, candidate, observation)
        except Exception:
            return False
        return True

    for name in list(state):
        without = {key: net for key, net in state.items() if key != name}
        net = state[name].replace(opt_state=None)
        trials = (without, *(without | {name: x} for x in (net.replace(target=None), net)))
        state = next(filter(suffices, trials), state)
    return state


def _agent_and_spec(description: Mapping[str, Any]) -> tuple[Agent, Spec]:
    agent = make_agent(description["algo"], description["hyperparameters"])
    return agent, Spec.from_json(description["spec"])


def refuse_code_from(folder: Path, description: Mapping[str, Any]) -> None:
    """A folder may come from anyone, so an agent or network inside it is never imported."""
    for reference in references_in([description.get(x) for x in ("algo", "hyperparameters")]):
        package = reference.partition(":")[0].partition(".")[0]
        if package not in sys.modules and lies_within(reference, folder):
            raise UserError(
                f"{reference} comes with {folder}, and opening a folder runs none of its "
                f"code. If you trust it, `import {package}` first."
            )
