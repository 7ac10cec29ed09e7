"""`load_run`, which opens one run at one checkpoint for a notebook."""

import functools
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.config.settings import mode_of
from jaxrl.errors import UserError, unknown_name
from jaxrl.hyperparameters import with_traced_floats
from jaxrl.plasticity.weights import weights_of
from jaxrl.policies import features
from jaxrl.policies.loading import Policy, find_run, policy_at
from jaxrl.policies.saved_rows import Rows, buffer_rows, dataset_rows
from jaxrl.storage.checkpoints import Checkpoint
from jaxrl.storage.finding import result_folder
from jaxrl.storage.folder import ResultFolder
from jaxrl.types import Array, Batch, Spec

# Rows go through the networks in pieces of one size, which bounds the memory and compiles once.
VECTORS_AT_ONCE, IMAGES_AT_ONCE = 256, 32


class SavedRun:
    """One run at one checkpoint: its policy, critic, features, weights and replay buffer.

    Get one from `load_run`. Its methods take raw observations, as a `Policy` does, and actions in
    the environment's units. `replay` has those same units.

    Attributes:
        save_dir: The result folder.
        seed: The run's seed.
        step: The step of the checkpoint.
        config: The content of config.json.
        policy: A function from raw observations to deterministic actions. Its `agent`, `state` and
            `spec` lead on to everything else, such as targets and optimiser states.
    """

    def __init__(
        self, folder: ResultFolder, config: dict[str, Any], seed: int, checkpoint: Checkpoint
    ) -> None:
        self.save_dir: Path = folder.path
        self.seed, self.step, self.config = seed, checkpoint.step, config
        self.policy: Policy = policy_at(config, seed, checkpoint)
        self._checkpoints, self._checkpoint = folder.run(seed).checkpoints, checkpoint

    def __repr__(self) -> str:
        algo = self.config["algo"]
        return f"<SavedRun of {algo}, seed {self.seed}, at step {self.step:,} of {self.steps}>"

    @property
    def steps(self) -> list[int]:
        """The steps at which the run has a checkpoint now, in order."""
        return sorted(set(self._checkpoints.paths().values()))

    def at(self, step: int) -> "SavedRun":
        """Loads the same run at another checkpoint.

        Args:
            step: One of `steps`.
        """
        return load_run(self.save_dir, self.seed, step)

    @functools.cached_property
    def weights(self) -> dict[str, np.ndarray]:
        """The online weights of all nets, by path, as in `critic/q1/trunk/hidden_0/kernel`."""
        return {path: np.array(x) for path, x in weights_of(self.policy.state).items()}

    @functools.cached_property
    def replay(self) -> Batch:
        """The transitions that the run could draw at this step, `(rows, ...)`, oldest first.

        Observations are not normalised, and actions and rewards are in the environment's units.
        Online, these are the rows of the buffer. Offline, they are those that the run trained on,
        which are read from its dataset again.

        A `Batch` is a named tuple, so count its rows with `len(run.replay.rewards)`.
        """
        return self._rows.read(np.arange(self._rows.count))

    def sample(self, size: int, seed: int = 0) -> Batch:
        """Draws rows of `replay` at random, without building all of it. Use this with images.

        Args:
            size: How many different rows to draw. If there are fewer, all are returned.
            seed: Decides which rows.

        Returns:
            Transitions `(size, ...)`, oldest first.
        """
        if not (isinstance(size, int | np.integer) and size > 0):
            raise UserError(f"size must be a whole number above 0, and not {size!r}.")
        count = self._rows.count
        chosen = np.random.default_rng(seed).choice(count, min(size, count), replace=False)
        return self._rows.read(np.sort(chosen))

    def q(self, observations: Any, actions: Any, action_mask: Any = None) -> np.ndarray:
        """Returns the agent's estimate of Q(s, a), with its critics combined as it combines them.

        A distributional critic gives its mean. The scaling of a `reward_normalizer` is undone.

        Args:
            observations: One raw observation, or a batch with the leading axes `...`.
            actions: `(..., *action_shape)`, in the environment's units; integers if discrete.
                Their leading axes are broadcast against those of the observations.
            action_mask: As for `policy`.

        Returns:
            Values, `(...)`.

        Raises:
            UserError: If the agent has no critic, or an input has the wrong form.
        """
        values = self._by_rows(critic_values, observations, actions, action_mask)
        if values is None:
            raise UserError(f"{self.config['algo']} has no critic, and so no Q-values.")
        return np.asarray(values * np.float32(self.policy.reward_divisor))

    def features(
        self,
        observations: Any,
        actions: Any = None,
        action_mask: Any = None,
        *,
        layer: str | None = None,
    ) -> Any:
        """Returns what the networks compute on the way to their outputs.

        Args:
            observations: One raw observation, or a batch with the leading axes `...`.
            actions: As for `q`. The default is the policy's.
            action_mask: As for `policy`.
            layer: One key of the result, to get only that array.

        Returns:
            A dict of arrays `(..., units)`. Under a net's name, such as "critic", are the inputs
            of its output layer, or of its first if it has several. Under the path of a hidden layer
            are its activations, and under that of an output layer its inputs. A convolution's are
            flattened. The members of an ensemble lead: `(members, ..., units)`.

        Raises:
            UserError: If there is no such layer, or an input has the wrong form.
        """
        if layer is not None and layer not in (known := self._layers):
            raise unknown_name("layer", str(layer), known)
        if actions is None:
            actions = self.policy(observations, action_mask)
        function = functools.partial(features.of_each_row, layer=layer)
        found = self._by_rows(function, observations, actions, action_mask)
        members = {name: len(x.shape) - 1 for name, x in self._layers.items()}
        found = {
            name: np.moveaxis(x, range(-1 - members[name], -1), range(members[name]))
            for name, x in found.items()
        }
        return found if layer is None else found[layer]

    @functools.cached_property
    def _layers(self) -> dict[str, Any]:
        """The shapes of one row's features."""
        policy = self.policy
        row = policy.spec.blank_transition()
        agent = with_traced_floats(policy.agent)
        shapes = jax.eval_shape(features.of_one_row, agent, policy.state, *row[:2])
        return dict(shapes)

    @functools.cached_property
    def _rows(self) -> Rows:
        if mode_of(self.config["settings"]) == "online":
            return buffer_rows(self._checkpoints, self._checkpoint, self.config, self.policy.spec)
        return dataset_rows(self.save_dir, self.config, self.policy)

    def _by_rows(
        self, function: Callable[..., Any], observations: Any, actions: Any, mask: Any
    ) -> Any:
        """Applies `function(agent, state, observations, actions)` to `(rows, ...)` pieces."""
        policy, spec = self.policy, self.policy.spec
        stored, own = policy._stored(observations, mask), spec.observation_format.blank().shape
        actions, observed = _agents_actions(actions, spec), stored.shape[: -len(own)]
        try:
            leading = np.broadcast_shapes(observed, actions.shape[:-1])
        except ValueError:
            raise UserError(
                f"The observations have the batch axes {observed}, but the actions have "
                f"{actions.shape[:-1]}. Give one action for each observation."
            ) from None
        stored = np.broadcast_to(stored, leading + own).reshape(-1, *own)
        actions = np.broadcast_to(actions, (*leading, spec.action_dim)).reshape(-1, spec.action_dim)
        if not (count := math.prod(leading)):
            raise UserError("The batch is empty. Give at least one observation.")
        size = IMAGES_AT_ONCE if spec.frames and spec.frames.images else VECTORS_AT_ONCE
        agent, pieces = with_traced_floats(policy.agent), []
        for start in range(0, count, size):
            rows = np.arange(start, start + size).clip(max=count - 1)
            piece = function(agent, policy.state, spec.normalize(stored[rows]), actions[rows])
            pieces.append(jax.device_get(piece))
        return jax.tree.map(
            lambda *x: np.concatenate(x)[:count].reshape(leading + x[0].shape[1:]), *pieces
        )


def load_run(
    save_dir: str | os.PathLike[str], seed: int | None = None, step: int | None = None
) -> SavedRun:
    """Loads one run at one checkpoint, to look inside it. Needs no simulator, and writes nothing.

    Args:
        save_dir: A result folder, which may still be training. In a study, `<method>/<task>`.
        seed: The run to load. Only a folder with several seeds needs it.
        step: The step of a checkpoint; `steps` lists them. The default is the newest intact one.

    Returns:
        The run, with `policy`, `q`, `features`, `weights` and `replay`.

    Raises:
        UserError: If the seed or checkpoint is missing or damaged, or if loading would import code
            that lies inside the folder.
    """
    folder = result_folder(save_dir)
    if folder.path.is_file():
        raise UserError(
            f"{folder.path} is a file. Give a result folder, or open an exported policy with "
            "load_policy."
        )
    return SavedRun(folder, *find_run(folder, seed, step))


@jax.jit
def critic_values(agent: Any, state: Any, observations: Any, actions: Array) -> Array:
    return agent.value(state, observations, actions)


def _agents_actions(actions: Any, spec: Spec) -> np.ndarray:
    """Converts the environment's actions to `(..., action_dim)`, and refuses invalid ones."""
    wanted = f"Actions must have the shape (..., {', '.join(map(str, spec.action_shape))})"
    wanted = wanted if spec.action_shape else "Actions must be single numbers"
    try:
        if spec.action_parts and spec.action_parts[0].path and isinstance(actions, Mapping | tuple):
            actions = _joined(actions, spec)
        actions = np.asarray(actions, float)
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{wanted}, or the form of the action space: {error}.") from error
    leading = actions.shape[: max(actions.ndim - len(spec.action_shape), 0)]
    if actions.shape != leading + spec.action_shape:
        raise UserError(f"{wanted}, but they have {actions.shape}.")
    if not actions.size:
        return np.zeros((*leading, spec.action_dim), np.float32)
    flat = actions.reshape(math.prod(leading), -1)
    converted = spec.from_env_units(flat)
    if spec.is_discrete:
        is_wrong = ~converted.any(-1)
    else:  # the critic has never seen such actions, and clipping them would hide a mistake
        low, high = np.array(spec.action_low), np.array(spec.action_high)
        slack = 1e-5 * np.maximum(abs(low), abs(high))
        is_wrong = ~((flat >= low - slack) & (flat <= high + slack)).all(-1)
    if is_wrong.any():
        raise UserError(
            f"{flat[is_wrong][0].tolist()} is no action of this environment. Give actions in its "
            "own units and within its bounds, as `policy` and `replay` do."
        )
    return converted.reshape(*leading, spec.action_dim)


def _joined(actions: Any, spec: Spec) -> np.ndarray:
    """Puts the parts of dict or tuple actions side by side, whatever their leading axes."""
    columns = []
    for part in spec.action_parts:
        array = np.asarray(functools.reduce(lambda x, key: x[key], part.path, actions))
        columns.append(array.reshape(*array.shape[: array.ndim - len(part.shape)], part.size))
    return np.concatenate(columns, -1)
