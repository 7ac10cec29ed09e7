"""Plays whole episodes with stored policies, one at a time, for recording and for evaluation."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.config.commands import EnvFlags
from jaxrl.envs import EnvMaker, HostEnv
from jaxrl.envs.host import Step
from jaxrl.envs.jax_task import JaxTask
from jaxrl.errors import UserError, describe
from jaxrl.policies.loading import Policy
from jaxrl.streams import Stream, stream_key
from jaxrl.system.plugins import is_users_own
from jaxrl.types import Batch, Spec

LONGEST_EPISODE = 1_000_000

# From a flat observation, the episode's seed and the step in it, to an action in [-1, 1].
Actor = Callable[[np.ndarray, int, int], np.ndarray]


class EnvChoice(NamedTuple):
    """The arguments of `env_maker`."""

    name: str
    kwargs: Mapping[str, Any] | None
    action_repeat: int
    time_limit: int | None


def env_settings(flags: EnvFlags, stored: Mapping[str, Any], source: Path | None) -> EnvChoice:
    """The environment that was `stored` with the policies in `source`, unless another is named."""
    is_same = flags.env_name in (None, stored.get("env_name"))
    name, kwargs, repeat, limit = (
        getattr(flags, key) or (stored.get(key) if is_same else None)
        for key in ("env_name", "env_kwargs", "action_repeat", "max_episode_steps")
    )
    if is_same and flags.env_kwargs:
        kwargs = (stored.get("env_kwargs") or {}) | flags.env_kwargs
    if name is None:
        raise UserError("There is no environment to play in. Give --env_name.")
    if ":" in name and flags.env_name is None and not is_users_own(name, source):
        raise UserError(
            f"{source} names {name!r} as its environment, with the arguments {kwargs or {}}. "
            "If you trust that, give it as --env_name."
        )
    return EnvChoice(name, kwargs, repeat or 1, limit)


def actor_of(policy: Policy, spec: Spec, explore: bool = False) -> Actor:
    """The policy in an environment of `spec`, if it fits there."""
    theirs, ours = ((x.observation_dim, x.action_dim) for x in (policy.spec, spec))
    if theirs != ours or policy.spec.is_discrete != spec.is_discrete:
        raise UserError(
            f"The policy has {theirs} observed values and actions, but the environment has {ours}, "
            "or another kind of action. Check --env_name."
        )

    @jax.jit
    def sample(state: Any, observation: Any, seed: Any, step: Any) -> Any:
        key = stream_key(seed, Stream.EXPLORATION, step)
        return policy.agent.explore(state, policy.spec.normalize(observation), key)

    def act(observation: np.ndarray, seed: int, step: int) -> np.ndarray:
        if explore:
            action = np.asarray(sample(policy.state, observation, np.uint32(seed), step))
        else:
            action = policy.act(observation)
        # Through the environment's units, as a policy that trained without one has its own bounds.
        return spec.from_env_units(policy.spec.to_env_units(action[None]))[0]

    return act


def play(
    make_env: EnvMaker,
    episodes: Iterable[tuple[Actor, int]],
    watch: Callable[[Any], None] = lambda env: None,
    hear: Callable[[Mapping[str, float]], None] = lambda metrics: None,
) -> Iterator[Batch]:
    """An episode `(steps, ...)` for each actor and seed.

    `watch(env)` comes before each step, and `hear` gets the environment's metrics of each episode.
    """
    with contextlib.closing(make_env()) as made:
        env = _SteppedFromTheHost(made) if isinstance(made, JaxTask) else made
        for number, (actor, seed) in enumerate(episodes):
            try:
                episode, metrics = _episode(env, actor, seed, lambda: watch(env))
                hear(metrics)
                yield episode
            except UserError:
                raise
            except Exception as error:
                raise UserError(f"Episode {number} failed: {describe(error)}") from error


def _episode(
    env: "HostEnv | _SteppedFromTheHost", actor: Actor, seed: int, watch: Callable[[], None]
) -> tuple[Batch, Mapping[str, float]]:
    observation, rows = env.reset(seed), []
    for step in range(LONGEST_EPISODE):
        watch()
        action = np.asarray(actor(observation, seed, step), np.float32)
        following, reward, terminated, done, metrics = env.step(action)
        rows.append((observation, action, reward, not terminated, done, following))
        if done:
            return Batch(*map(np.array, zip(*rows, strict=True))), metrics
        observation = following
    raise UserError(f"An episode went on for {LONGEST_EPISODE:,} steps. Give --max_episode_steps.")


class _SteppedFromTheHost:
    """A JAX environment with the two methods of a `HostEnv`."""

    def __init__(self, task: JaxTask) -> None:
        self._reset = jax.jit(lambda seed: task.reset(stream_key(seed, Stream.RECORDING, 0)))
        self._metrics = jax.jit(task.metrics)
        self._step = jax.jit(
            lambda episode, action, seed: task.step(
                episode, action, stream_key(seed, Stream.DYNAMICS, episode.elapsed)
            )
        )

    def reset(self, seed: int) -> np.ndarray:
        self._seed = np.uint32(seed)
        self._episode = self._reset(self._seed)
        return np.array(self._episode.observation)

    def step(self, action: np.ndarray) -> Step:
        self._episode, reward, terminated, done = self._step(self._episode, action, self._seed)
        observation = np.array(self._episode.observation)
        metrics = {k: float(x) for k, x in self._metrics(self._episode).items()} if done else {}
        return Step(observation, float(reward), bool(terminated), bool(done), metrics)
