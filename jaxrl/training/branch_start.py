"""The `Start` of a branch: what it takes from its parent's checkpoint, and what is made fresh."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents import Agent
from jaxrl.plasticity.plans import Plan
from jaxrl.storage.checkpoints import Checkpoint
from jaxrl.storage.run_files import RunFiles
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.training import normalizers
from jaxrl.training.frame_store import COLUMN
from jaxrl.training.fresh import fresh_memories, fresh_state, state_shapes
from jaxrl.training.named_arrays import from_named, named_leaves, to_named
from jaxrl.training.regime import Regime
from jaxrl.training.scheduling import Timetable
from jaxrl.training.spare_heads import with_spare_heads
from jaxrl.training.starts import NEXT_EPISODES, Position
from jaxrl.types import Array, Row

Shapes = dict[str, tuple[tuple[int, ...], str]]  # each array's shape and type, by its name


class Taken(NamedTuple):
    """The parts of a checkpoint that still hold under a branch's settings."""

    networks: bool
    optimizers: bool
    normalizers: bool
    priorities: bool
    episodes: bool
    next_actions: bool
    memories: frozenset[str]  # the names of the interventions and regularizers that go on
    last_row: bool  # whether what the parent logged of the branch step's interventions holds


@dataclasses.dataclass(frozen=True)
class BranchFrom:
    """A `Start` at another run's checkpoint. The run's first save makes it stand alone."""

    parent: RunFiles
    checkpoint: Checkpoint
    taken: Taken
    parents_interventions: Mapping[str, Any]  # their options, by name
    seed: int
    agent: Agent
    plan: Plan
    regime: Regime
    capacity: int

    def position(self) -> Position:
        step = self.checkpoint.step
        return Position(step, step, logs_interventions=not self.taken.last_row)

    def copy_logs(self, files: RunFiles) -> None:
        """Gives the run its parent's rows up to the branch step. It may be called again."""
        files.logs.copy_from(self.parent.logs, self.checkpoint.step, self._last_row)

    def arrays(self) -> Arrays:
        saved, taken = self.checkpoint.arrays(), self.taken
        arrays = _without(saved, "evaluating", "state", "memories", "interventions")
        arrays |= self._learned(saved)
        for prefix in (f"interventions/{name}" for name in taken.memories):
            arrays |= with_prefix(prefix, under_prefix(prefix, saved))
        if not taken.normalizers:
            arrays = _without(arrays, normalizers.PREFIX)
        if not taken.priorities:
            arrays = _without(arrays, "priorities") | self._equal_priorities()
        if not taken.next_actions:
            arrays.pop("env/next_actions", None)
        return arrays if taken.episodes else _with_new_episodes(arrays)

    def replay(self) -> Iterator[tuple[int, Arrays]]:
        envs, oldest = self.regime.num_envs, self.oldest_row
        inserted = self.checkpoint.step * envs
        for first, columns in self.parent.checkpoints.replay_rows(self.checkpoint, oldest):
            if first < oldest:
                first, columns = oldest, _without_first_rows(columns, oldest - first)
            if not self.taken.episodes:  # as by a time limit, so that no return spans the cut
                is_last = first + np.arange(len(columns["dones"])) >= inserted - envs
                columns["dones"] = np.maximum(columns["dones"], is_last)
            yield first, columns

    @property
    def oldest_row(self) -> int:
        """The number of the oldest transition that the branch takes."""
        envs = self.regime.num_envs
        return max(self.checkpoint.step * envs - self.capacity, self.regime.forgotten_steps * envs)

    def _last_row(self, row: Row) -> Row:
        """Returns the parent's row of the branch step, less interventions that the branch skips."""

        def is_of_an_intervention(key: str) -> bool:
            name, _, metric = key.partition("/")
            options = self.parents_interventions.get(name, {})
            # A regularizer has no schedule, and a key that names an option logs its present value.
            is_metric = metric and "at_steps" in options and metric not in options
            return bool(is_metric) or key in ("interventions", "reset")

        if not self.taken.last_row:
            row = {key: x for key, x in row.items() if not is_of_an_intervention(key)}
        return row if self.taken.networks else row | {"reset": True}

    def _learned(self, saved: Arrays) -> Arrays:
        """Returns the networks, the optimisers and the regularizers' memories."""
        step, spec, taken = self.checkpoint.step, self.regime.spec, self.taken
        agent, regularizers = Timetable(self.agent, self.plan, self.regime).parts_at(step)
        shapes = state_shapes(agent, spec)
        state = with_spare_heads(shapes, under_prefix("state", saved)) if taken.networks else {}
        if not taken.optimizers:
            # As a reset after this step would make them.
            new = to_named(fresh_state(agent, np.uint32(self.seed), np.int32(step), spec))
            state = new | {name: x for name, x in state.items() if not is_of_optimizer(name)}
        memories: Arrays = {}
        if regularizers:
            fresh = fresh_memories(agent, from_named(shapes, state), regularizers, spec)
            for name, memory in fresh.items():
                new = to_named({name: memory})
                old = {x: saved[f"memories/{x}"] for x in new if f"memories/{x}" in saved}
                goes_on = name in taken.memories and shapes_by_name(old) == shapes_by_name(new)
                memories |= old if goes_on else new
        return with_prefix("state", state) | with_prefix("memories", memories)

    def _equal_priorities(self) -> Arrays:
        """Returns the sampler's memory as if the buffer had been filled without any update."""
        if not self.capacity:
            return {}
        stop = self.regime.kept_steps(self.checkpoint.step)
        start = max(stop - math.ceil(self.capacity / self.regime.num_envs), 0)
        memory = _after_inserting(np.int32(start), np.int32(stop), self.regime, self.capacity)
        return to_named({"priorities": memory})


def shapes_by_name(tree: Any) -> Shapes:
    """Returns the shapes of a pytree's arrays, under the names that a checkpoint gives them."""
    return {name: (leaf.shape, str(leaf.dtype)) for name, leaf in named_leaves(tree).items()}


def is_of_optimizer(name: str) -> bool:
    """Returns whether a state's named array is an optimiser's, as `actor/opt_state/...` is."""
    return "opt_state" in name.split("/")[1:2]


@functools.partial(jax.jit, static_argnames=("regime", "capacity"))
def _after_inserting(start: Array, stop: Array, regime: Regime, capacity: int) -> Any:
    def insert(step: Array, memory: Any) -> Any:
        rows = step * regime.num_envs + jnp.arange(regime.num_envs)
        return regime.sampler.inserted(memory, rows % capacity)

    return jax.lax.fori_loop(start, stop, insert, regime.sampler_memory(capacity))


def _without(arrays: Arrays, *groups: str) -> Arrays:
    return {name: x for name, x in arrays.items() if name.partition("/")[0] not in groups}


def _without_first_rows(columns: Arrays, count: int) -> Arrays:
    """Drops a replay file's first rows, and any frames that only they need."""
    kept = {name: x[count:] for name, x in columns.items()}
    if COLUMN in columns:
        before, after = (
            min(x["observations"].min(), x["next_observations"].min()) for x in (columns, kept)
        )
        kept[COLUMN] = columns[COLUMN][after - before :]
    return kept


def _with_new_episodes(arrays: Arrays) -> Arrays:
    """Drops the episodes under way, and the sums over them. The next ones get the next seeds."""
    env = under_prefix("env", arrays)
    if not env:
        return arrays
    on_host = [env[name] for place in range(len(env)) if (name := f"{place}/index") in env]
    arrays = _without(arrays, "env")
    for name in arrays.keys() & {"tally/under_way", f"{normalizers.PREFIX}/open_returns"}:
        arrays[name] = np.zeros_like(arrays[name])
    return arrays | {f"env/{NEXT_EPISODES}": np.array(on_host or env["index"]) + 1}
