"""A stack of learners on the device, and the ways in which single runs get in and out."""

import functools
from collections.abc import Iterable, Mapping

import jax
import numpy as np

from jaxrl.agents import Agent
from jaxrl.buffers import uniform
from jaxrl.errors import UserError
from jaxrl.networks import State
from jaxrl.storage.checkpoints import Replay
from jaxrl.storage.tensors import Arrays
from jaxrl.training import learner, replay_transfer, run_axis
from jaxrl.training.learner import Learner, Recipe
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.types import Batch, Metrics, Row, Spec

# For one run at a time: under vmap, the QR of an orthogonal initialiser can deadlock on a CPU.
fresh_state = jax.jit(learner.fresh_state, static_argnames="spec")
_measure = run_axis.over_runs(learner.measure, static=["recipe"])
_NOT_FOR_AGENTS = {
    "step",
    "reset",
    "return",
    "return_std",
    "length",
    "episodes",
    "train_return",
    "normalized_score",
}


class Stack:
    """`width` slots that share a step count. `seeds` maps the slots that are training to seeds.

    Each slot has a buffer unless `capacity` is 0. All of them learn from the one `dataset`.
    """

    def __init__(
        self,
        example: Agent,
        recipe: Recipe,
        width: int,
        capacity: int,
        dataset: Batch | None = None,
    ) -> None:
        self.recipe = recipe
        self.dataset = dataset
        self.width = width
        self.step = 0
        self.seeds: dict[int, int] = {}
        self._agents: dict[int, Agent] = {}
        self._shapes = _learner_shapes(example, recipe.spec, capacity)
        self.learners: Learner = run_axis.blank_stack(self._shapes, width)

    def admit(self, slot: int, seed: int, agent: Agent, saved: Arrays | None) -> None:
        """Puts a run into `slot`, with the state from a checkpoint or else with a fresh one."""
        self.seeds[slot] = seed
        self._agents[slot] = _with_traced_floats(agent)
        state = self._fresh_state(slot) if saved is None else self.state_from(saved)
        self._put(slot, state)

    def reset(self) -> None:
        """Gives every run new networks, targets and optimisers. The buffer stays."""
        for slot in self.seeds:
            state = self._fresh_state(slot)
            if names := self._agents[slot].kept_at_reset:
                old = run_axis.take(self.learners.state, slot)
                state |= {name: old[name] for name in names}
            self._put(slot, state)

    def state_from(self, saved: Arrays) -> State:
        return from_named(self._shapes.state, saved)

    def snapshot(self, slot: int) -> Arrays:
        return to_named(run_axis.take(self.learners.state, slot))

    def replay(self, slot: int) -> Replay:
        """A reader of the slot's buffer as it is now, for saving it."""
        if self.learners.buffer is None:
            return Replay(lambda start, stop: {}, capacity=0, rows_per_segment=1)
        return replay_transfer.reader(self.learners.buffer, slot)

    def load_replay(self, slot: int, segments: Iterable[tuple[int, Arrays]]) -> None:
        """Refills the slot's buffer from (first transition's number, columns), oldest first."""
        for first, columns in segments:
            buffer = replay_transfer.load(self.learners.buffer, slot, first, columns)
            self.learners = self.learners._replace(buffer=buffer)

    def metric_rows(self, latest_update: Metrics) -> dict[int, Row]:
        """Brings this step's `(width,)` update metrics to the host, and adds measured ones."""
        if self.step < self.recipe.first_update_step:
            return {slot: {} for slot in self.seeds}
        measured = _measure(
            self.learners, step=np.int32(self.step), recipe=self.recipe, dataset=self.dataset
        )
        metrics: Mapping[str, np.ndarray] = jax.device_get(latest_update | measured)
        if taken := _NOT_FOR_AGENTS & metrics.keys():
            raise UserError(
                f"The agent's metric {min(taken)!r} needs a name that the log leaves free."
            )
        return {slot: {k: x[slot].tolist() for k, x in metrics.items()} for slot in self.seeds}

    def _fresh_state(self, slot: int) -> State:
        seed, step = np.uint32(self.seeds[slot]), np.int32(self.step)
        return fresh_state(self._agents[slot], seed, step, self.recipe.spec)

    def _put(self, slot: int, state: State) -> None:
        # Through the host, so that fresh and restored states use one compilation of `put`.
        run = (self._agents[slot], np.uint32(self.seeds[slot]), jax.device_get(state))
        agents, seeds, states = run_axis.put(self.learners[:3], slot, run)
        self.learners = Learner(agents, seeds, states, self.learners.buffer)


def _with_traced_floats(agent: Agent) -> Agent:
    return jax.tree.map(np.float32, agent)


def state_shapes(agent: Agent, spec: Spec) -> State:
    """The agent's state with a shape and a type at each leaf. Nothing is computed."""
    return fresh_state.eval_shape(_with_traced_floats(agent), np.uint32(0), np.int32(0), spec)


def _learner_shapes(agent: Agent, spec: Spec, capacity: int) -> Learner:
    empty = functools.partial(uniform.empty, spec.blank_transition(), capacity)
    buffer = jax.eval_shape(empty) if capacity else None
    return Learner(_with_traced_floats(agent), np.uint32(0), state_shapes(agent, spec), buffer)


def count_weights(agent: Agent, spec: Spec) -> int:
    params = [net.params for net in state_shapes(agent, spec).values()]
    return sum(leaf.size for leaf in jax.tree.leaves(params))
