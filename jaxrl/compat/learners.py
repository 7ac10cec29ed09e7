"""`SACLearner` and `DDPGLearner`: a stack of agents behind a mutable object."""

import os
import warnings
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents import make_agent
from jaxrl.agents.base import Agent
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError
from jaxrl.hyperparameters import at_clock, schedules_in
from jaxrl.launch.unread_schedules import require_read_schedules
from jaxrl.networks import State
from jaxrl.plasticity.plans import Plan
from jaxrl.schedules import Clock
from jaxrl.storage.tensors import read_tensors, write_tensors
from jaxrl.streams import Stream, stream_key
from jaxrl.training.fresh import fresh_state
from jaxrl.training.measuring import measure_on
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.training.normalizers import asked_by
from jaxrl.training.regime import Regime
from jaxrl.training.run_axis import over_runs
from jaxrl.training.schedule_table import Table, looked_up, table_of
from jaxrl.types import Array, Batch, Metrics, Spec


def _act(state: State, observations: Array, *, agent: Agent) -> Array:
    return agent.act(state, observations)


def _explore(state: State, observations: Array, seed: Array, *, agent: Agent, draw: Array) -> Array:
    return agent.explore(state, observations, stream_key(seed, Stream.EXPLORATION, draw))


def _update(
    state: State, batches: Batch, seed: Array, *, agent: Agent, first: Array, table: Table | None
) -> tuple[State, Metrics]:
    def update(state: State, numbered: tuple[Array, Batch]) -> tuple[State, Metrics]:
        number, batch = numbered
        present = looked_up(agent, table, 0, number)
        return present.update(state, batch, stream_key(seed, Stream.UPDATE, number), number)

    numbers = first + jnp.arange(len(batches.rewards))
    state, metrics = jax.lax.scan(update, state, (numbers, batches))
    metrics, last_batch = jax.tree.map(lambda x: x[-1], (metrics, batches))
    return state, metrics | measure_on(
        looked_up(agent, table, 0, numbers[-1] + 1), state, last_batch
    )


act, explore, update = over_runs(_act), over_runs(_explore), over_runs(_update)


class _Learner:
    """One agent for each seed, updated together. A subclass names the algorithm."""

    algo: ClassVar[str]
    defaults: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        seed: int,
        observations: Array,
        actions: Array,
        *,
        num_seeds: int = 5,
        **hyperparameters: Any,
    ) -> None:
        self.agent = make_agent(self.algo, self.defaults | hyperparameters)
        if asked := list(asked_by(self.agent)):
            raise UserError(
                f"{type(self).__name__} cannot keep the statistics of {asked[0]}, since it never "
                "sees the steps that your loop collects. Leave it out, or use jaxrl.train."
            )
        self.seeds = np.arange(seed, seed + num_seeds, dtype=np.uint32)
        bound = np.ones(np.shape(actions)[-1])
        self._spec = Spec.create(np.shape(observations)[-1], -bound, bound)
        self._counts = {"resets": 0, "updates": 0, "explorations": 0}
        self._require_usable_schedules()
        self.state = self._fresh_states()

    def sample_actions(self, observations: Array, temperature: float = 1.0) -> np.ndarray:
        """Returns each seed's actions, `(num_seeds, ..., action_dim)` in [-1, 1].

        Args:
            observations: `(num_seeds, ..., observation_dim)`.
            temperature: 1 to explore, or 0 for the deterministic action.

        Raises:
            UserError: If `temperature` is any other number.
        """
        observations = np.asarray(observations, np.float32)
        agent = self._present_agent()
        if temperature == 0:
            return np.array(act(self.state, observations, agent=agent))
        if temperature != 1:
            raise UserError(f"temperature must be 0 or 1, not {temperature}.")
        draw = self._counts["explorations"]
        self._counts["explorations"] += 1
        return np.array(explore(self.state, observations, self.seeds, agent=agent, draw=draw))

    def update(self, batch: Batch, num_updates: int = 1) -> dict[str, np.ndarray]:
        """Makes `num_updates` updates of every seed's agent.

        Args:
            batch: Transitions `(num_seeds, num_updates, batch_size, ...)`. For a single update,
                `(num_seeds, batch_size, ...)` also works.
            num_updates: The number of updates, which must agree with the batch.

        Returns:
            The metrics of the last update and the present values of any schedules, each
            `(num_seeds,)`.

        Raises:
            UserError: If the batch has other leading axes.
        """
        if np.ndim(batch.rewards) == 2:
            batch = jax.tree.map(lambda x: x[:, None], batch)
        if np.shape(batch.rewards)[:2] != (len(self.seeds), num_updates):
            raise UserError(
                f"The rewards have shape {np.shape(batch.rewards)}, but must have "
                f"({len(self.seeds)} seeds, {num_updates} updates, batch_size)."
            )
        curves = schedules_in(self.agent)
        table = table_of(self.agent, self._clock) if curves else None
        shared = {"agent": self.agent, "first": self._counts["updates"], "table": table}
        self.state, metrics = update(self.state, batch, self.seeds, **shared)
        self._counts["updates"] += num_updates
        values = {k: np.full(len(self.seeds), self._clock.read(x)) for k, x in curves.items()}
        return dict(jax.device_get(metrics)) | values

    def reset(self) -> None:
        """Replaces all networks and optimisers with fresh ones, which differ at each call."""
        self._counts["resets"] += 1
        self._counts["updates_at_reset"] = self._counts["updates"]
        self.state = self._fresh_states()

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Saves the networks, the optimisers and the position in the random streams.

        Args:
            path: The folder in which to write agent.safetensors.
        """
        arrays = {**to_named(self.state), "seeds": self.seeds}
        write_tensors(Path(path) / "agent.safetensors", arrays, self._counts)

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Restores a state that `save_state` wrote, with its seeds.

        Args:
            path: The folder that holds agent.safetensors.

        Raises:
            FileNotFoundError: If nothing was saved there.
            UserError: If the file is damaged or holds other shapes. A warning is given too.
        """
        file = Path(path) / "agent.safetensors"
        if not file.exists():
            raise FileNotFoundError(file)
        try:
            saved = read_tensors(file)
            self.state = jax.device_put(from_named(self.state, saved.arrays))
        except UserError as error:
            warnings.warn(str(error), stacklevel=2)  # the original script hides every exception
            raise
        self.seeds, self._counts = saved.arrays["seeds"], saved.record

    @property
    def _clock(self) -> Clock:
        return Clock(0, self._counts["updates"], 0, self._counts.get("updates_at_reset", 0))

    def _present_agent(self) -> Agent:
        return at_clock(self.agent, self._clock) if schedules_in(self.agent) else self.agent

    def _require_usable_schedules(self) -> None:
        if names := [k for k, x in schedules_in(self.agent).items() if x.unit == "steps"]:
            raise UserError(
                f"The schedule of {names[0]} counts steps, but {type(self).__name__} never sees "
                "those of your loop. Give it updates in place of steps."
            )
        regime, batch = Regime.create(self._spec, Settings()), self._spec.blank_batch(1)
        require_read_schedules(self.agent, Plan(), regime, batch, explores=True)

    def _fresh_states(self) -> State:
        agent, counter = self._present_agent(), np.int32(self._counts["resets"])
        states = [fresh_state(agent, seed, counter, self._spec) for seed in self.seeds]
        return dict(jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *states)))


class SACLearner(_Learner):
    """Soft actor-critic for several seeds at once, for a script that has its own loop.

    Args:
        seed: The first seed. The others are `seed + 1`, `seed + 2` and so on.
        observations: An example `(..., observation_dim)`, of which only the size is used.
        actions: An example `(..., action_dim)`, of which only the size is used.
        num_seeds: The number of agents.
        **hyperparameters: Fields of `SAC`, such as `actor_lr` or `hidden_dims`.
    """

    algo = "sac"


class DDPGLearner(_Learner):
    """DDPG for several seeds at once, for a script that has its own loop.

    `exploration_noise` defaults to 0.1.

    Args:
        seed: The first seed. The others are `seed + 1`, `seed + 2` and so on.
        observations: An example `(..., observation_dim)`, of which only the size is used.
        actions: An example `(..., action_dim)`, of which only the size is used.
        num_seeds: The number of agents.
        **hyperparameters: Fields of `DDPG`, such as `actor_lr` or `hidden_dims`.
    """

    algo = "ddpg"
    defaults: ClassVar[dict[str, Any]] = {"exploration_noise": 0.1}
