"""Plays whole episodes with stored policies, one at a time, for recording and for evaluation."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.config.commands import EnvFlags
from jaxrl.datasets.image_forms import with_channels
from jaxrl.envs import EnvMaker, env_maker
from jaxrl.envs.host import Step
from jaxrl.envs.jax_task import JaxTask
from jaxrl.envs.pixels import Pixels
from jaxrl.envs.rounds import GIVE_A_LIMIT, LONG_EPISODE, play_round
from jaxrl.envs.vector import Borrowed, VectorEnv
from jaxrl.errors import UserError, describe, plural
from jaxrl.policies.loading import Policy, refuse_foreign_env
from jaxrl.spaces import action_space_of
from jaxrl.streams import Stream, stream_key
from jaxrl.system.console import note
from jaxrl.types import Batch, Spec

LONGEST_EPISODE = 1_000_000

# Takes a stored observation, the episode's seed and the step's number. Gives an action in [-1, 1].
Actor = Callable[[np.ndarray, int, int], np.ndarray]


class EnvChoice(NamedTuple):
    """The arguments of `env_maker`."""

    name: str
    kwargs: Mapping[str, Any] | None
    action_repeat: int
    time_limit: int | None
    pixels: Pixels | None = None
    keep_structure: bool = False

    def maker(self) -> EnvMaker:
        """Returns the callable that makes this environment."""
        return env_maker(*self[:4], pixels=self.pixels, keep_structure=self.keep_structure)


def env_settings(flags: EnvFlags, stored: Mapping[str, Any], source: Path | None) -> EnvChoice:
    """Chooses the environment to play in: the stored one, unless the flags name another.

    Args:
        flags: The command's flags, which override the stored settings.
        stored: The settings that were saved with the policies.
        source: The folder or file that the policies come from.

    Raises:
        UserError: If there is no environment, or the stored one is code that may not be trusted.
    """
    # A policy needs the same kind of observation in any environment.
    pixels = Pixels.of(SimpleNamespace(**stored)) if stored.get("pixels") else None
    keep_structure = bool(stored.get("keep_structure"))
    if pixels and stored.get("env_name") is None:
        stored = {"action_repeat": stored.get("action_repeat")}  # that of its data
    elif flags.env_name not in (None, stored.get("env_name")):
        stored = {}  # another environment's settings do not apply
    name = flags.env_name or stored.get("env_name")
    repeat = flags.action_repeat or stored.get("action_repeat")
    limit = flags.max_episode_steps or stored.get("max_episode_steps")
    kwargs = stored.get("env_kwargs")
    if flags.env_kwargs:
        kwargs = (kwargs or {}) | flags.env_kwargs
    if name is None:
        raise UserError("There is no environment to play in. Give --env_name.")
    if flags.env_name is None:
        refuse_foreign_env(name, kwargs, source)
    return EnvChoice(name, kwargs, repeat or 1, limit, pixels, keep_structure)


def actor_of(policy: Policy, spec: Spec, explore: bool = False) -> Actor:
    """Returns an `Actor` for an environment of `spec`. Raises `UserError` if the sizes differ."""
    if _sizes(policy.spec) != _sizes(spec):
        raise UserError(
            f"The policy has {_sizes(policy.spec)}, but the environment has {_sizes(spec)}. "
            "Check --env_name."
        )
    if policy.spec.action_choices != spec.action_choices:
        raise UserError(
            f"The policy acts in {action_space_of(policy.spec)}, but the environment takes "
            f"{action_space_of(spec)}. Check --env_name."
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
        # A policy trained on a dataset alone has its own bounds, so go by the environment's units.
        return spec.from_env_units(policy.spec.to_env_units(action[None]))[0]

    return act


def _sizes(spec: Spec) -> str:
    action = "discrete action" if spec.is_discrete else "continuous action value"
    return f"{_observed(spec)} and {plural(spec.action_dim, action)}"


def _observed(spec: Spec) -> str:
    """Describes observations so fully that equal descriptions mean equal stored forms."""
    if not spec.frames:
        return plural(spec.observation_dim, "observed value")
    parts = []
    for place, part in enumerate(spec.observation_parts):
        is_image = place in spec.frames.images
        shape = with_channels(part.shape) if is_image else part.shape
        kind = "images" if is_image else "values"
        name = f" as {'/'.join(map(str, part.path))}" if part.path else ""
        parts.append(f"{kind} {(part.size,) if part.categories else shape}{name}")
    return f"stacks of {plural(spec.frames.stack, 'frame')} with {', '.join(parts)},"


def play(
    make_env: EnvMaker,
    episodes: Iterable[tuple[Actor, int]],
    watch: Callable[[Any], None] = lambda env: None,
    hear: Callable[[Mapping[str, float]], None] = lambda metrics: None,
    keep_observations: bool = True,
) -> Iterator[Batch]:
    """Plays episodes one after another, in one environment.

    Args:
        make_env: Makes the environment, on the host or in JAX.
        episodes: The actor and the seed of each episode.
        watch: Is called with the environment before each step.
        hear: Is called with the environment's own metrics after each episode.
        keep_observations: If False, the observations are empty arrays. This saves gigabytes in a
            long game with images.

    Yields:
        Each episode's transitions, `(steps, ...)`. Observations are in the stored form, and masks
        and dones are bool.

    Raises:
        UserError: If an episode fails or never ends.
    """
    with contextlib.closing(make_env()) as made:
        env = _SteppedFromTheHost(made) if isinstance(made, JaxTask) else made
        envs = Borrowed([env])
        steps_before_a_note = LONG_EPISODE if made.longest_episode is None else None
        for number, (actor, seed) in enumerate(episodes):
            try:
                episode, metrics = _episode(
                    envs, actor, seed, lambda: watch(env), steps_before_a_note, keep_observations
                )
                steps_before_a_note = None  # since episodes do end
                hear(metrics)
                yield episode
            except UserError:
                raise
            except Exception as error:
                raise UserError(f"Episode {number} failed: {describe(error)}") from error


def _episode(
    envs: VectorEnv,
    actor: Actor,
    seed: int,
    watch: Callable[[], None],
    steps_before_a_note: int | None,
    keep_observations: bool,
) -> tuple[Batch, Mapping[str, float]]:
    """Plays one episode in the only environment of `envs`. Returns it with its metrics."""
    seen: list[np.ndarray] = []
    kept = slice(None if keep_observations else 0)

    def choose(observations: np.ndarray) -> np.ndarray:
        watch()
        if len(seen) == steps_before_a_note:
            note(
                f"The first episode has lasted {len(seen):,} steps, and no time limit is known. "
                f"{GIVE_A_LIMIT} if it never ends."
            )
        seen.append(observations[0][kept].copy())
        return np.asarray(actor(observations[0].copy(), seed, len(seen) - 1), np.float32)[None]

    result = play_round(envs, {0: seed}, choose, LONGEST_EPISODE)
    if result.crashes:
        raise UserError(f"The environment {result.crashes[0].reason}.")
    actions, rewards, terminals, metrics = result.finished[0]
    every = np.array([*seen, result.last_observations[0][kept]])
    dones = np.arange(len(seen)) == len(seen) - 1
    return Batch(every[:-1], actions, rewards, ~terminals, dones, every[1:]), metrics


class _SteppedFromTheHost:
    """A JAX environment with the `spec`, `reset` and `step` of a `HostEnv`."""

    def __init__(self, task: JaxTask) -> None:
        self.spec = task.spec
        self._reset = jax.jit(
            lambda seed: task.scored(task.reset(stream_key(seed, Stream.RECORDING, 0)))
        )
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
        with jax.debug_nans(False):  # a metric is NaN in an episode to which it does not apply
            metrics = {k: float(x) for k, x in self._metrics(self._episode).items()} if done else {}
        return Step(observation, float(reward), bool(terminated), bool(done), metrics)
