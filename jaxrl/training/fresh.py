"""Creates a new run's networks and memories, or only their shapes, which costs no compute."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Agent
from jaxrl.errors import UserError
from jaxrl.hyperparameters import with_traced_floats
from jaxrl.networks import State
from jaxrl.plasticity import Memory, Regularizer
from jaxrl.streams import root_key
from jaxrl.training import frame_store, learner, normalizers, tally
from jaxrl.training.learner import Learner
from jaxrl.training.named_arrays import named_leaves
from jaxrl.training.regime import Regime
from jaxrl.training.schedule_table import table_of
from jaxrl.types import Spec

Regularizers = Mapping[str, Regularizer]
# For one run at a time: under vmap, the QR of an orthogonal initialiser can deadlock on a CPU.
fresh_state = jax.jit(learner.fresh_state, static_argnames="spec")


@functools.partial(jax.jit, static_argnames="spec")
def fresh_memories(
    agent: Agent, state: State, regularizers: Regularizers, spec: Spec
) -> dict[str, Memory]:
    """Returns each regularizer's memory for new networks, by the regularizer's name."""
    key, batch = root_key(0), spec.blank_batch(1)
    made = {k: x.init(state, x.context(agent, state, key, batch)) for k, x in regularizers.items()}
    _refuse_keys(made, "The memory", "Use context.key, which is new at every call")
    return made


def state_shapes(agent: Agent, spec: Spec) -> State:
    """Returns the agent's state with only a shape and a type at each leaf."""
    shapes = fresh_state.eval_shape(with_traced_floats(agent), np.uint32(0), np.int32(0), spec)
    _refuse_keys(shapes, "The state", "Keep its jax.random.key_data, or use the key of `update`")
    return shapes


def _refuse_keys(tree: Any, what: str, remedy: str) -> None:
    for path, leaf in named_leaves(tree).items():
        if jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key):
            raise UserError(f"{what} {path} is a random key, which cannot be saved. {remedy}.")


def learner_shapes(agent: Agent, regularizers: Regularizers, spec: Spec) -> Learner:
    """Returns the shapes of one run's `Learner`, without a buffer, sampler memory or tally."""
    table = table_of((agent, dict(regularizers)))
    agent, regularizers = with_traced_floats((agent, dict(regularizers)))
    state = state_shapes(agent, spec)
    memories = fresh_memories.eval_shape(agent, state, regularizers, spec)
    return Learner(agent, np.uint32(0), state, regularizers, memories, schedules=table)


def stored_shapes(
    agent: Agent, regularizers: Regularizers, regime: Regime, capacity: int
) -> Learner:
    """Returns the shapes of one run's whole `Learner`. With a `capacity` of 0 it has no buffer."""

    def empty() -> dict[str, Any]:
        return {
            "buffer": regime.store().init(regime.spec, capacity),
            "priorities": regime.sampler_memory(capacity),
            "tally": tally.empty(regime.num_envs),
            "frames": frame_store.empty_ring(regime, capacity),
        }

    shapes = learner_shapes(agent, regularizers, regime.spec)
    shapes = shapes._replace(normalizers=normalizers.empty(agent, regime.spec, regime.num_envs))
    return shapes._replace(**jax.eval_shape(empty)) if capacity else shapes


def count_weights(agent: Agent, spec: Spec) -> int:
    params = [net.params for net in state_shapes(agent, spec).values()]
    return sum(leaf.size for leaf in jax.tree.leaves(params))
