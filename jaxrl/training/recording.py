"""`jaxrl record`: a Minari dataset from trained policies, a random one, or replay buffers."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl.datasets import write_minari
from jaxrl.envs import EnvMaker, HostEnv, env_maker
from jaxrl.envs.host import Step
from jaxrl.envs.jax_task import JaxTask
from jaxrl.errors import UserError, describe
from jaxrl.settings import RecordSettings
from jaxrl.storage.folder import ResultFolder
from jaxrl.streams import Stream, stream_key, stream_seed
from jaxrl.training.policy import Policy, load_policy
from jaxrl.types import Batch, Spec

LONGEST_EPISODE = 1_000_000
_ENV_SETTINGS = ("env_name", "env_kwargs", "action_repeat", "max_episode_steps")

# From a flat observation, the episode's seed and the step in it, to an action in [-1, 1].
Actor = Callable[[np.ndarray, int, int], np.ndarray]


def record(output: str, settings: RecordSettings) -> Path:
    """Writes the dataset into the new folder `output`."""
    folder = ResultFolder(settings.run) if settings.run is not None else None
    config = folder.existing_config() if folder else {"settings": {}}
    env_settings = _env_settings(settings, config["settings"])
    if folder and settings.replay:
        spec, env_spec = Spec.from_json(config["spec"]), None
        episodes = _replayed(folder, settings)
    else:
        make_env = env_maker(*env_settings)
        spec, _ = make_env.try_out()
        env_spec = _gymnasium_spec(env_settings, spec)
        episodes = _played(make_env, _actors(folder, settings, spec), settings)
    in_env_units = (x._replace(actions=spec.to_env_units(x.actions)) for x in episodes)
    source = "replay buffers" if settings.replay else config.get("algo", "a random policy")
    description = f"Recorded by jaxrl from {source}."
    return write_minari(
        output, in_env_units, *_spaces(spec), env_settings[0], env_spec, description
    )


def _env_settings(settings: RecordSettings, stored: Mapping[str, Any]) -> tuple[Any, ...]:
    """The run's own environment, unless another is named."""
    same_env = settings.env_name in (None, stored.get("env_name"))
    name, kwargs, repeat, limit = (
        getattr(settings, key) or (stored.get(key) if same_env else None) for key in _ENV_SETTINGS
    )
    if name is None and not settings.replay:
        raise UserError("There is no environment to record in. Give --env_name, or a --run in one.")
    return name, kwargs, repeat or 1, limit


def _checkpoints(
    folder: ResultFolder, settings: RecordSettings
) -> Iterator[tuple[int, int | None]]:
    seeds = settings.seeds or [
        seed for seed in folder.existing_config()["seeds"] if not folder.run(seed).failure()
    ]
    return itertools.product(seeds, settings.steps or [None])


def _actors(folder: ResultFolder | None, settings: RecordSettings, spec: Spec) -> list[Actor]:
    if folder is None:
        return [_with_noise(lambda *_: np.zeros(spec.action_dim), spec, noise=0, epsilon=1)]
    if settings.noise and spec.is_discrete:
        raise UserError("Discrete actions take no --noise. Use --epsilon.")
    policies = [load_policy(folder.path, *which) for which in _checkpoints(folder, settings)]
    for policy in policies:
        theirs, ours = ((x.observation_dim, x.action_dim) for x in (policy.spec, spec))
        if theirs != ours or policy.spec.is_discrete != spec.is_discrete:
            raise UserError(
                f"The policies in {folder.path} have {theirs} observed values and actions, but the "
                f"environment has {ours}, or another kind of action. Check --env_name."
            )
    actors = (_actor(policy, spec, settings.explore) for policy in policies)
    return [_with_noise(actor, spec, settings.noise, settings.epsilon) for actor in actors]


def _actor(policy: Policy, spec: Spec, explore: bool) -> Actor:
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


def _with_noise(actor: Actor, spec: Spec, noise: float, epsilon: float) -> Actor:
    def act(observation: np.ndarray, seed: int, step: int) -> np.ndarray:
        rng = np.random.default_rng([seed, step])
        if rng.random() < epsilon:
            action = rng.uniform(-1, 1, spec.action_dim)
            return 1.0 * (action == action.max()) if spec.is_discrete else action
        return (actor(observation, seed, step) + rng.normal(0, noise, spec.action_dim)).clip(-1, 1)

    return act if noise or epsilon else actor


def _played(make_env: EnvMaker, actors: list[Actor], settings: RecordSettings) -> Iterator[Batch]:
    """The actors take turns, an episode each."""
    with contextlib.closing(make_env()) as made:
        env = _SteppedFromTheHost(made) if isinstance(made, JaxTask) else made
        for number, actor in zip(range(settings.episodes), itertools.cycle(actors)):
            try:
                yield _episode(env, actor, stream_seed(settings.seed, Stream.RECORDING, number))
            except UserError:
                raise
            except Exception as error:
                raise UserError(f"Episode {number} failed: {describe(error)}") from error


def _episode(env: "HostEnv | _SteppedFromTheHost", actor: Actor, seed: int) -> Batch:
    observation, rows = env.reset(seed), []
    for step in range(LONGEST_EPISODE):
        action = np.asarray(actor(observation, seed, step), np.float32)
        following, reward, terminated, done = env.step(action)
        rows.append((observation, action, reward, not terminated, done, following))
        if done:
            return Batch(*map(np.array, zip(*rows, strict=True)))
        observation = following
    raise UserError(f"An episode went on for {LONGEST_EPISODE:,} steps. Give --max_episode_steps.")


class _SteppedFromTheHost:
    """A JAX environment with the two methods of a `HostEnv`."""

    def __init__(self, task: JaxTask) -> None:
        self._reset = jax.jit(lambda seed: task.reset(stream_key(seed, Stream.RECORDING, 0)))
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
        return Step(observation, float(reward), bool(terminated), bool(done))


def _replayed(folder: ResultFolder, settings: RecordSettings) -> Iterator[Batch]:
    """What each seed's buffer held, as episodes. The oldest and the newest may be parts of one."""
    capacity = folder.existing_config()["settings"].get("replay_buffer_size")
    for seed, step in _checkpoints(folder, settings):
        checkpoint = folder.find_checkpoint(seed, step)
        pieces = [rows for _, rows in folder.run(seed).checkpoints.replay_rows(checkpoint)]
        if not pieces:
            raise UserError(f"Seed {seed} in {folder.path} has no replay buffer to record.")
        rows = Batch(*(np.concatenate([x[k] for x in pieces])[-capacity:] for k in Batch._fields))
        # A resume that could not repeat its episode began a new one, with no flag.
        jumps = (rows.next_observations[:-1] != rows.observations[1:]).any(1)
        starts = np.flatnonzero((rows.dones[:-1] == 1) | jumps) + 1
        yield from map(Batch._make, zip(*(np.split(x, starts) for x in rows), strict=True))


def _spaces(spec: Spec) -> tuple[spaces.Space, spaces.Space]:
    """Observations keep their shape if they are one array, and are stored flat otherwise."""
    shape = spec.observation_parts[0].shape if _is_one_array(spec) else (spec.observation_dim,)
    observations = spaces.Box(-np.inf, np.inf, shape)
    if spec.first_action is not None:
        return observations, spaces.Discrete(spec.action_dim, start=spec.first_action)
    bounds = (spec.action_low, spec.action_high)
    low, high = (np.array(x, np.float32).reshape(spec.action_shape) for x in bounds)
    return observations, spaces.Box(low, high)


def _is_one_array(spec: Spec) -> bool:
    first, *others = spec.observation_parts
    return not (others or first.path or first.categories)


def _gymnasium_spec(env_settings: tuple[Any, ...], spec: Spec) -> Any:
    """What lets Minari make the environment again, if it would be the very same."""
    name, kwargs, repeat, limit = env_settings
    registered = gymnasium.registry.get(name)
    if registered is None or repeat > 1 or limit or not _is_one_array(spec):
        return None
    is_plain = isinstance(registered.entry_point, str) and "max_episode_steps" not in (kwargs or {})
    merged = {**registered.kwargs, **(kwargs or {})}
    return dataclasses.replace(registered, kwargs=merged) if is_plain else None
