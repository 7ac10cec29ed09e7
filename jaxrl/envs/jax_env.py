"""Environments written in JAX, which train inside one compiled loop."""

import dataclasses
from typing import Any, NamedTuple, Protocol, runtime_checkable

from jaxrl.types import Array, Spec


@runtime_checkable
class JaxEnv(Protocol):
    """Two pure functions for one environment. `state` is any pytree of arrays."""

    spec: Spec  # see Spec.create
    time_limit: int  # in steps; it is enforced for you, and is not a termination

    def reset(self, key: Array) -> tuple[Any, Array]:
        """Returns (state, observation `(observation_dim,)`)."""

    def step(self, state: Any, action: Array, key: Array) -> tuple[Any, Array, Array, Array]:
        """Returns (state, observation, reward, terminated), for an action in the env's own units.

        It never resets: the observation that ends an episode is that episode's last.
        """


class Episode(NamedTuple):
    """An episode of a JaxTask, as it stands."""

    state: Any
    observation: Array  # (observation_dim,)
    elapsed: Array  # steps of the underlying environment
    total_reward: Array


@dataclasses.dataclass(frozen=True, eq=False)
class JaxTask:
    """A JaxEnv as training sees it: actions in [-1, 1], action repeat and the time limit."""

    env: JaxEnv
    action_repeat: int
    time_limit: int

    @property
    def spec(self) -> Spec:
        return self.env.spec

    def reset(self, key: Array) -> Episode:
        import jax.numpy as jnp

        state, observation = self.env.reset(key)
        return Episode(_strongly_typed(state), _flat(observation), jnp.int32(0), jnp.float32(0))

    def step(
        self, episode: Episode, action: Array, key: Array
    ) -> tuple[Episode, Array, Array, Array]:
        """Returns (episode, reward, terminated, done) after `action`, `(action_dim,)`."""
        import jax
        import jax.numpy as jnp

        scaled = self.spec.to_env_units(action)

        def once(before: Episode, key: Array) -> tuple[Episode, Array, Array, Array]:
            state, observation, reward, terminated = self.env.step(before.state, scaled, key)
            state = jax.tree.map(_like, state, before.state)
            reward = jnp.asarray(reward, jnp.float32).reshape(())
            terminated = jnp.asarray(terminated, bool).reshape(())
            elapsed = before.elapsed + 1
            after = Episode(state, _flat(observation), elapsed, before.total_reward + reward)
            return after, reward, terminated, terminated | (elapsed >= self.time_limit)

        def again(repeat: Array, so_far: Any) -> Any:
            before, total, _, done = so_far
            after, reward, *ends = once(before, jax.random.fold_in(key, repeat))
            result = (after, total + reward, *ends)
            return jax.tree.map(lambda old, new: jnp.where(done, old, new), so_far, result)

        first = once(episode, key)
        if self.action_repeat == 1:
            return first
        return jax.lax.fori_loop(1, self.action_repeat, again, first)

    def close(self) -> None:
        """There is nothing to release; this makes a JaxTask close like a HostEnv."""


def _flat(observation: Array) -> Array:
    import jax.numpy as jnp

    return jnp.asarray(observation, jnp.float32).ravel()


def _strongly_typed(state: Any) -> Any:
    # A loop's carry must keep its types, and environments often start from Python numbers.
    import jax

    return jax.tree.map(lambda leaf: _like(leaf, leaf), state)


def _like(leaf: Array, example: Array) -> Array:
    import jax.numpy as jnp

    return jnp.asarray(leaf, jnp.asarray(example).dtype)
