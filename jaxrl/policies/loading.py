"""Loads one run's policy from a result folder or an exported file, and exports policies."""

import dataclasses
import itertools
import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Agent, agent_class, make_agent
from jaxrl.config.changed_defaults import first_defaults
from jaxrl.config.sequences import config_of_task
from jaxrl.envs.atari import is_game
from jaxrl.envs.pixels import Pixels
from jaxrl.errors import UserError, name_seeds
from jaxrl.networks import State
from jaxrl.plasticity.remodelling import as_recorded, record_of
from jaxrl.policies.observations import stored_form
from jaxrl.policies.player import Player
from jaxrl.schedules import with_saved_values
from jaxrl.storage.checkpoints import Checkpoint
from jaxrl.storage.finding import result_folder
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import read_tensors, under_prefix, write_tensors
from jaxrl.system.files import user_path
from jaxrl.system.plugins import is_users_own, lies_within, references_in
from jaxrl.training import normalizers
from jaxrl.training.fresh import state_shapes
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.types import Spec, masks

_ENV_SETTINGS = ("env_name", "env_kwargs", "action_repeat", "max_episode_steps")


class Policy:
    """A function from raw observations to deterministic actions in the environment's own units.

    Get one from `load_policy`.

    Attributes:
        agent: The algorithm, with its hyperparameters.
        state: The agent's networks.
        spec: The observations and actions that the policy was trained with. Its `normalize` gives
            observations as the networks take them, with any running statistics as they were saved.
        step: The training step at which the networks were saved.
        description: The run's seed, and config.json's entries on the agent and the environment.
    """

    def __init__(
        self, agent: Agent, state: State, spec: Spec, step: int, description: dict[str, Any]
    ) -> None:
        self.description = description
        self.agent, self.state, self.spec, self.step = agent, jax.device_put(state), spec, step
        self._unmasked_spec = masks.without_mask(spec)
        self._act = jax.jit(lambda state, flat: agent.act(state, spec.normalize(flat)))

    def __repr__(self) -> str:
        return f"<Policy of {type(self.agent).__name__} at step {self.step:,}>"

    @property
    def reward_divisor(self) -> float:
        """The factor that turns the critic's values into the environment's units of reward.

        It is 1 unless the agent has a `reward_normalizer`.
        """
        return float(self.description.get(normalizers.DIVISOR, 1.0))

    def __call__(self, observations: Any, action_mask: Any = None) -> Any:
        """Returns the deterministic action for one observation, or for each in a batch.

        Args:
            observations: As the environment gives them, dicts included, or already flattened to
                `(..., observation_dim)`. Images are uint8 `(..., stack, height, width, channels)`,
                with the oldest frame first, or have no axis for a stack of 1. So the axis before
                the height is time, and never a batch. `player` takes single frames.
            action_mask: `(..., action_dim)`, nonzero for the legal actions. A policy that was
                trained with masks warns without it, unless a dict observation holds it.

        Returns:
            `(..., *action_shape)`, in the environment's units. A discrete action is an integer.
            For a Dict or a Tuple space, the result is a dict or a tuple of such arrays.

        Raises:
            UserError: If the observations have other keys, shapes or types than the policy takes,
                or a mask has the wrong shape or is not wanted.
        """
        actions = self.spec.to_env_units(self.act(self._stored(observations, action_mask)))
        if self.spec.action_parts:
            return self.spec.to_action_space(np.asarray(actions))
        return actions if self.spec.is_discrete else actions.astype(np.float32)

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Returns deterministic actions in the agent's units, not the environment's.

        Args:
            observations: Flat observations `(..., observation_dim)`, not yet normalised. With
                frames, the stored form that a `HostEnv` returns, `(..., stack, frame_bytes)`.

        Returns:
            `(..., action_dim)`, in [-1, 1], or one-hot if actions are discrete.
        """
        return np.asarray(self._act(self.state, observations))

    def player(self) -> Player:
        """Returns a new `Player`, which takes single frames and stacks them for this policy.

        Raises:
            UserError: If the policy takes flat vectors.
        """
        if not self.spec.frames:
            raise UserError("This policy was trained without --pixels. Call the policy itself.")
        return Player(self, self.spec, is_game(self.description["settings"]["env_name"]))

    def _stored(self, observations: Any, mask: Any) -> np.ndarray:
        if self.spec.has_action_mask:
            return self._flatten_with_mask(observations, mask)
        if mask is not None:
            raise UserError("This policy was trained without action masks. Leave the mask out.")
        return stored_form(observations, self.spec)

    def _flatten_with_mask(self, observations: Any, mask: Any) -> np.ndarray:
        is_float = isinstance(observations, np.ndarray) and observations.dtype.kind == "f"
        if mask is None and is_float and observations.shape[-1:] == (self.spec.observation_dim,):
            return observations.astype(np.float32)  # it ends in its mask, as in a replay buffer
        if mask is None and isinstance(observations, Mapping):
            mask = observations.get(masks.KEY)
        flat = stored_form(observations, self._unmasked_spec)
        shape = (*flat.shape[:-1], self.spec.action_dim)
        if mask is None:
            warnings.warn(
                "This policy was trained with action masks, and may choose badly without one. Call "
                'policy(observation, info["action_mask"]), or train with action_mask False.',
                stacklevel=4,
            )
            mask = np.ones(shape)
        if np.shape(mask) != shape:
            raise UserError(f"The action mask has shape {np.shape(mask)}, but must have {shape}.")
        return np.concatenate([flat, masks.as_legal(mask, shape[-1])], -1, dtype=np.float32)


def load_policy(
    save_dir: str | os.PathLike[str],
    seed: int | None = None,
    step: int | None = None,
    *,
    best: str | None = None,
    task: str | None = None,
) -> Policy:
    """Loads a trained policy. Needs no simulator and no dataset.

    Args:
        save_dir: A result folder, or a file from `jaxrl export`.
        seed: The run to load. Only a folder with several seeds needs it.
        step: The step of a kept checkpoint. The default is the newest intact one.
        best: For a regressor, the name of a validation loss: "total", "action", "value" or "td".
            Loads the model at which that loss was lowest.
        task: For a run with `--tasks`, the name of the task whose action bounds and environment
            the policy gets. The default is the task that it was training on.

    Returns:
        A function from raw observations to deterministic actions.

    Raises:
        UserError: If the seed or checkpoint is missing or damaged, or if loading would import code
            that lies inside the folder.
    """
    folder = result_folder(save_dir)
    if folder.path.is_file() and best is None and task is None:
        return _load_exported(folder.path, seed, step)
    return policy_at(*find_run(folder, seed, step), best, task)


def find_run(
    folder: ResultFolder, seed: int | None, step: int | None
) -> tuple[dict[str, Any], int, Checkpoint]:
    """Returns config.json, and the seed and the checkpoint that `load_policy`'s arguments mean."""
    config = folder.existing_config()
    if seed is None and len(config["seeds"]) > 1:
        raise UserError(f"{folder.path} has {name_seeds(config['seeds'])}. Give one as --seed.")
    seed = config["seeds"][0] if seed is None else seed
    refuse_code_from(folder.path, config)
    checkpoint = folder.find_checkpoint(seed, step)
    return config, int(seed), checkpoint


def policy_at(
    config: dict[str, Any],
    seed: int,
    checkpoint: Checkpoint,
    best: str | None = None,
    task: str | None = None,
) -> Policy:
    """Makes the policy of a checkpoint that `find_run` has found."""
    config = config_of_task(config, checkpoint.step, task)
    agent, spec = agent_and_spec(config)
    shapes, arrays, step = state_shapes(agent, spec), checkpoint.arrays(), checkpoint.step
    if best is not None:
        shapes = {name: net.replace(opt_state=None) for name, net in shapes.items()}
        arrays = under_prefix(f"env/best/{best}", arrays)
        if not arrays:
            raise UserError(
                f"Seed {seed} has no model that is best by {best!r}. Only regressors keep best "
                "models, by total, action, value and td, once they have been validated."
            )
        step = int(arrays["step"])
    config = config | {"hyperparameters": with_saved_values(config["hyperparameters"], arrays)}
    agent, _ = agent_and_spec(config)  # now with the values that its schedules had at this step
    spec, divisor = normalizers.for_acting(agent, spec, arrays)
    state = from_named(shapes, under_prefix("state", arrays))
    description = {key: config[key] for key in ("algo", "hyperparameters", "spec")}
    description |= record_of(agent)
    if normalizers.observation_kind(agent):  # so that an exported file holds the statistics
        description["spec"] = dataclasses.asdict(spec)
    if divisor is not None:
        description[normalizers.DIVISOR] = divisor
    settings = {key: config["settings"].get(key) for key in _ENV_SETTINGS}
    settings |= frame_settings(config, spec)
    if changes := config["settings"].get("eval_env_kwargs"):
        settings["env_kwargs"] = (settings["env_kwargs"] or {}) | changes
    return Policy(agent, state, spec, step, description | {"settings": settings, "seed": seed})


def frame_settings(config: Mapping[str, Any], spec: Spec) -> dict[str, Any]:
    """Returns the settings with which an environment shows the frames that `spec` describes."""
    if not spec.frames:
        return {}
    if not spec.frames.images:
        return {"keep_structure": True}
    if (stored := config["settings"]).get("env_name"):
        return {"pixels": True} | {x.name: stored[x.name] for x in dataclasses.fields(Pixels)}
    # A policy that learned from data alone has only its shapes to go by, and what the data say.
    shapes = [spec.observation_parts[place].shape for place in spec.frames.images]
    sides = {side for shape in shapes for side in shape[:2]}
    pixels = Pixels(
        image_size=min(sides) if len(sides) == 1 else None,
        grayscale=all(shape[2:] in ((), (1,)) for shape in shapes),
        frame_stack=spec.frames.stack,
        proprioception=[part.path for part in spec.observation_parts] == [("pixels",), ("state",)],
    )
    return {"pixels": True} | dataclasses.asdict(pixels) | config["data"].get("env_flags", {})


def export_policy(policy: Policy, path: str | os.PathLike[str]) -> Path:
    """Writes a policy to a single file, with only the weights that acting needs.

    Args:
        policy: A policy from `load_policy`.
        path: The new file, which `load_policy` can open without the result folder.

    Returns:
        The path of the file.

    Raises:
        UserError: If the file exists already.
    """
    if not isinstance(policy, Policy):
        raise UserError(
            "The first argument must be a Policy. Call export_policy(load_policy(folder), path)."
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
    agent, spec = agent_and_spec(description)
    template = _needed_to_act(agent, state_shapes(agent, spec), spec)
    return Policy(agent, from_named(template, file.arrays), spec, saved_step, description)


def _needed_to_act(agent: Agent, state: State, spec: Spec) -> State:
    """Drops each optimiser state, target and net that `act` can be traced without.

    With frames, it also drops such modules from within the nets.
    """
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
        smallest_first = without, without | {name: net.replace(target=None)}, without | {name: net}
        state = next(filter(suffices, smallest_first), state)
    if spec.frames:  # an encoder may share its net with heads that only training needs
        for name, field in itertools.product(state, ("params", "target")):
            weights = getattr(state[name], field)
            for module in list(weights) if isinstance(weights, Mapping) else ():
                rest = {k: x for k, x in getattr(state[name], field).items() if k != module}
                smaller = state | {name: state[name].replace(**{field: rest})}
                state = smaller if suffices(smaller) else state
    return state


def agent_and_spec(description: Mapping[str, Any]) -> tuple[Agent, Spec]:
    algo = description["algo"]
    agent = make_agent(algo, first_defaults(agent_class(algo)) | description["hyperparameters"])
    return as_recorded(agent, description), Spec.from_json(description["spec"])


def is_foreign_env(name: str, folder: Path | None) -> bool:
    """Returns whether a stored `env_name` names code that only the user may choose to run.

    It could be any installed function, and its `env_kwargs` any arguments.
    """
    return ":" in name and not is_users_own(name, folder)


def refuse_foreign_env(name: str, kwargs: Mapping[str, Any] | None, source: Path | None) -> None:
    """Raises `UserError` for a foreign environment, and tells the user how to allow it."""
    if is_foreign_env(name, source):
        raise UserError(
            f"{source} names {name!r} as its environment, with the arguments {kwargs or {}}. "
            "If you trust that, give it as --env_name."
        )


def refuse_code_from(folder: Path, description: Mapping[str, Any], *more: Any) -> None:
    """Raises `UserError` if `description` names an agent or network that lies inside `folder`.

    A folder may come from anyone, so its code is used only if the user has imported it already.
    `more` are further entries of a config that may name code.
    """
    named = [description.get("algo"), description.get("hyperparameters"), *more]
    for reference in references_in(named):
        package = reference.partition(":")[0].partition(".")[0]
        if package not in sys.modules and lies_within(reference, folder):
            raise UserError(
                f"{reference} comes with {folder}, and opening a folder runs none of its "
                f"code. If you trust it, `import {package}` first."
            )
