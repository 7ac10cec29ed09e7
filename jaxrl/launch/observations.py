"""Refuses an agent that cannot learn from the form that its observations have."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np

from jaxrl.agents import AGENTS, Agent
from jaxrl.errors import UserError, describe
from jaxrl.hyperparameters import with_traced_floats
from jaxrl.launch.suitability import in_agents_form
from jaxrl.streams import root_key
from jaxrl.training.fresh import state_shapes
from jaxrl.training.normalizers import observation_kind
from jaxrl.types import Spec

_ROWS = 8  # of a trial batch


def require_suited_observations(algo: str, agent: Agent, spec: Spec) -> None:
    """Raises `UserError` if the agent needs images and gets none, or cannot take a tree."""
    has_images = bool(spec.frames and spec.frames.images)
    if agent.needs_pixels and not has_images:
        raise UserError(
            f"{algo} learns only from images, but these observations have none. Add --pixels, "
            "or choose an agent for vectors, such as sac or dqn."
        )
    # An agent from before --pixels may have a random_shift of its own, for grids.
    shifter = next(cls for cls in type(agent).__mro__ if "random_shift" in vars(cls))
    if agent.random_shift and not has_images and shifter.__module__.startswith("jaxrl."):
        raise UserError("random_shift moves images, but there are none. Add --pixels, or unset it.")
    if not spec.frames:
        return
    if observation_kind(agent):
        raise UserError(
            f"{algo} has a running observation_normalizer, which is for vectors, and not for "
            "--pixels or --keep_structure. Set --config.observation_normalizer=None."
        )
    if not agent.needs_family:
        _require_working_on_trees(algo, with_traced_floats(agent), spec)


def form_of(spec: Spec) -> str:
    """Describes an observation as agents get it, as in `{'image': 'uint8[84, 84, 9]'}`."""
    return str(jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", spec.blank_transition()[0]))


def _require_working_on_trees(algo: str, agent: Agent, spec: Spec) -> None:
    """Traces the agent's methods. A built-in one can fail only in its networks, so in `init`."""
    with _blaming(algo, "init", spec):
        state = state_shapes(agent, spec)
    if type(agent) in AGENTS.values():
        return
    batch = in_agents_form(spec.blank_batch(_ROWS), agent)
    key = jax.eval_shape(root_key, 0)
    calls = {
        "act": (batch.observations,),
        "explore": (batch.observations, key),
        "value": (batch.observations, batch.actions),
        "update": (batch, key, np.int32(0)),
        "measure": (batch,),
    }
    for method, inputs in calls.items():
        with _blaming(algo, method, spec):
            result = jax.eval_shape(getattr(type(agent), method), agent, state, *inputs)
            # A Dense layer takes an image without complaint, and gives an action for each pixel.
            if method == "act" and result.shape != batch.actions.shape:
                raise ValueError(f"{_ROWS} observations give actions of the shape {result.shape}")


@contextlib.contextmanager
def _blaming(algo: str, method: str, spec: Spec) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{algo} fails in `{method}` on observations of the form {form_of(spec)}: "
            f"{describe(error).splitlines()[0]}\nIf it was written for flat vectors, leave out "
            "--pixels and --keep_structure. To adapt it, build its networks with `self.trunk`, and "
            "treat observations as a tree: see docs/extending.md."
        ) from error
