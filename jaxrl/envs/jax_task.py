"""Wraps a `JaxEnv` in the interface that training uses."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.envs.protocols import JaxEnv
from jaxrl.envs.success import AT_END, SUCCESS_KEYS
from jaxrl.errors import UserError
from jaxrl.streams import key_from_data, root_key
from jaxrl.types import Array, Metrics


class Episode(NamedTuple):
    """An episode under way, in a form that a checkpoint can hold."""

    state: list[Array]  # the leaves of the environment's state, with random keys as plain data
    observation: Array  # (observation_dim,)
    elapsed: Array  # steps of the underlying environment
    total_reward: Array
    successes: Mapping[str, Array] = {}  # each flag's highest value so far, after `scored`


class JaxTask:
    """A `JaxEnv` with flat observations, actions in [-1, 1], action repeat and its time limit.

    `jit` takes a task as a static argument. Tasks around one object are equal, and share code.
    """

    def __init__(self, env: JaxEnv, action_repeat: int = 1, time_limit: int | None = None) -> None:
        self.spec = env.spec
        self._env = env
        self._action_repeat = action_repeat
        self._time_limit = min(env.time_limit, time_limit or env.time_limit)
        self.longest_episode = math.ceil(self._time_limit / action_repeat)  # in agent steps
        self._identity = (id(env), action_repeat, self._time_limit)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JaxTask) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def reset(self, key: Array) -> Episode:
        state, observation = self._env.reset(key)
        return Episode(self._pack(state), self._flat(observation), jnp.int32(0), jnp.float32(0))

    def step(
        self, episode: Episode, action: Array, key: Array
    ) -> tuple[Episode, Array, Array, Array]:
        """Holds `action`, `(action_dim,)`, for `action_repeat` steps or until the episode ends.

        Returns:
            The episode, the sum of the rewards, `terminated` and `done`.
        """
        scaled = self.spec.to_env_units(action)

        def again(repeat: Array, so_far: Any) -> Any:
            before, total, _, done = so_far
            after, reward, *ends = self._step_once(before, scaled, jax.random.fold_in(key, repeat))
            return jax.tree.map(
                functools.partial(jnp.where, done), so_far, (after, total + reward, *ends)
            )

        first = self._step_once(episode, scaled, key)
        if self._action_repeat == 1:
            return first
        return jax.lax.fori_loop(1, self._action_repeat, again, first)

    def scored(self, first: Episode) -> Episode:
        """Returns a new episode that also remembers a success at any step. Training needs none."""
        flags = self._own_metrics(first).keys() & SUCCESS_KEYS
        return first._replace(successes=dict.fromkeys(flags, jnp.float32(-jnp.inf)))

    def metrics(self, episode: Episode) -> Metrics:
        """Returns the environment's own scalars about an episode that has ended."""
        own = self._own_metrics(episode)
        for name, highest in episode.successes.items():
            own[name + AT_END] = own[name]
            own[name] = jnp.where(highest > -jnp.inf, highest, own[name])  # NaN at every step
        return own

    def _own_metrics(self, episode: Episode) -> Metrics:
        if not hasattr(self._env, "metrics"):
            return {}
        own = self._env.metrics(self._unpack(episode.state))
        return {name: jnp.asarray(x, jnp.float32).reshape(()) for name, x in own.items()}

    def try_out(self) -> None:
        """Traces a reset and a step, so that a broken environment raises before training begins."""

        def first_step() -> None:
            key = root_key(0)
            self.metrics(self.step(self.reset(key), jnp.zeros(self.spec.action_dim), key)[0])

        jax.eval_shape(first_step)

    def close(self) -> None:
        """Does nothing. Exists so that a `JaxTask` can be closed like a `HostEnv`."""

    def _step_once(
        self, before: Episode, action: Array, key: Array
    ) -> tuple[Episode, Array, Array, Array]:
        state, observation, reward, terminated = self._env.step(
            self._unpack(before.state), action, key
        )
        reward = jnp.asarray(reward, jnp.float32).reshape(())
        terminated = jnp.asarray(terminated, bool).reshape(())
        elapsed, total = before.elapsed + 1, before.total_reward + reward
        after = Episode(self._pack(state), self._flat(observation), elapsed, total)
        if before.successes:
            now = self._own_metrics(after)
            highest = {name: jnp.fmax(x, now[name]) for name, x in before.successes.items()}
            after = after._replace(successes=highest)
        return after, reward, terminated, terminated | (elapsed >= self._time_limit)

    def _flat(self, observation: Array) -> Array:
        flat = jnp.asarray(observation, jnp.float32).ravel()
        if flat.size != self.spec.observation_dim:
            raise UserError(
                f"The environment gave {flat.size} observed values, but its spec says "
                f"{self.spec.observation_dim}. Make the two agree."
            )
        return flat

    @functools.cached_property
    def _first_state(self) -> Any:
        return jax.eval_shape(lambda: self._env.reset(root_key(0))[0])

    def _pack(self, state: Any) -> list[Array]:
        # A loop's carry must keep its types, and a checkpoint can only hold plain arrays.
        pairs = zip(jax.tree.leaves(state), jax.tree.leaves(self._first_state), strict=True)
        return [
            jax.random.key_data(leaf) if _is_key(first) else jnp.asarray(leaf, first.dtype)
            for leaf, first in pairs
        ]

    def _unpack(self, leaves: list[Array]) -> Any:
        firsts, structure = jax.tree.flatten(self._first_state)
        unpacked = [
            key_from_data(leaf) if _is_key(first) else leaf
            for leaf, first in zip(leaves, firsts, strict=True)
        ]
        return jax.tree.unflatten(structure, unpacked)


def _is_key(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jax.dtypes.prng_key))
