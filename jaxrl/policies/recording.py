"""`jaxrl record`: a Minari dataset from trained policies, a random one, or replay buffers."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxrl.config.commands import RecordSettings
from jaxrl.config.sequences import config_of_task, task_names
from jaxrl.config.switching import Switching
from jaxrl.datasets import minari_frames, write_minari
from jaxrl.envs import Pixels
from jaxrl.errors import UserError, name_seeds
from jaxrl.policies import playing
from jaxrl.policies.loading import frame_settings, load_policy
from jaxrl.policies.playing import Actor
from jaxrl.policies.saved_rows import rows_in_buffer
from jaxrl.spaces import action_space_of
from jaxrl.storage.finding import result_folder
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import Arrays
from jaxrl.streams import Stream, stream_seed
from jaxrl.system.console import note
from jaxrl.training.frame_store import COLUMN as FRAMES
from jaxrl.types import Batch, Spec, masks


def record(output: str, settings: RecordSettings) -> Path:
    """Writes the dataset into the new folder `output`."""
    folder = result_folder(settings.run) if settings.run is not None else None
    has_chosen_seeds = bool(settings.seeds)
    if folder and not has_chosen_seeds:
        settings = dataclasses.replace(settings, seeds=tuple(folder.sound_seeds()))
    config = _config_of_one_task(folder, settings) if folder else {"settings": {}}
    if folder and settings.replay:
        spec, env_spec = Spec.from_json(config["spec"]), None
        env_name = config["settings"].get("env_name")
        repeat, camera = (config["settings"].get(x) for x in ("action_repeat", "camera"))
        episodes = _replayed(folder, settings)
    else:
        if folder:
            trained = Spec.from_json(config["spec"])
            stored = config["settings"] | frame_settings(config, trained)
            env_settings = playing.env_settings(settings, stored, folder.path)
            make_env = env_settings.maker().for_policy(trained)
        else:
            env_settings = playing.env_settings(settings, {}, None)
            env_settings = env_settings._replace(pixels=Pixels.of(settings))
            make_env = env_settings.maker()
        env_name, spec = env_settings.name, make_env.try_out(note).spec
        repeat, camera = make_env.action_repeat, make_env.pixels and make_env.pixels.camera
        env_spec = _gymnasium_spec(env_settings, masks.without_mask(spec))
        actors = itertools.cycle(_actors(folder, settings, spec))
        seeds = (
            stream_seed(settings.episode_seed, Stream.RECORDING, n)
            for n in range(settings.episodes)
        )
        episodes = playing.play(make_env, zip(actors, seeds, strict=False))
    in_env_units = map(functools.partial(_as_the_environments, spec=spec), episodes)
    source = _source(settings, config["algo"]) if folder else "a random policy"
    description = f"Recorded by jaxrl from {source}."
    path = write_minari(
        output,
        in_env_units,
        *_spaces(spec),
        env_name,
        env_spec,
        description,
        framed=spec if spec.frames else None,
        env_flags={"action_repeat": repeat or 1, "camera": camera},
    )
    if settings.replay and not has_chosen_seeds and len(settings.seeds or ()) > 1:
        note(f"This dataset pools {source}. For one run's own data, give one seed as --seeds.")
    if settings.replay and len(settings.steps or ()) > 1:
        note(
            "A transition that was in the buffer at several of --steps is in the dataset as often."
        )
    return path


def _config_of_one_task(folder: ResultFolder, settings: RecordSettings) -> dict[str, Any]:
    """Returns config.json, with the task of a sequence that the chosen checkpoints were in."""
    config = folder.existing_config()
    if not (switching := Switching.of(stored := config["settings"])):
        return config
    names, met = task_names(stored), set()
    for which in _checkpoints(settings):
        checkpoint = folder.find_checkpoint(*which)
        last = first = checkpoint.step
        if settings.replay:
            first = rows_in_buffer(checkpoint, config).start // stored["num_envs"] + 1
        met |= set(names[switching.position(first) : switching.position(last) + 1])
    if len(met) > 1 and (settings.replay or not settings.env_name):
        raise UserError(
            f"A dataset is of one environment, but this would mix the tasks "
            f"{', '.join(sorted(met))}. Choose --steps that have met only one."
        )
    return config_of_task(config, last)


def _source(settings: RecordSettings, algo: str) -> str:
    """Names the runs that a dataset comes from, as in "the replay buffers of sac's seeds 3, 7"."""
    kind = "replay buffers" if settings.replay else "policies"
    steps = f", at steps {', '.join(map(str, settings.steps))}" if settings.steps else ""
    return f"the {kind} of {algo}'s {name_seeds(settings.seeds or ())}{steps}"


def _as_the_environments(episode: Batch, spec: Spec) -> Batch:
    """Returns an episode with the environment's own actions, and with no action masks."""
    actions = spec.to_action_space(spec.to_env_units(episode.actions))
    unmasked = episode if spec.frames else masks.without_masks(episode, spec)
    return unmasked._replace(actions=actions)


def _checkpoints(settings: RecordSettings) -> Iterator[tuple[int, int | None]]:
    """Returns the (seed, step) pairs to record from. A step of None is the newest."""
    return itertools.product(settings.seeds or (), settings.steps or [None])


def _actors(folder: ResultFolder | None, settings: RecordSettings, spec: Spec) -> list[Actor]:
    if folder is None:
        return [with_noise(lambda *_: np.zeros(spec.action_dim), spec, noise=0, epsilon=1)]
    if settings.noise and spec.is_discrete:
        raise UserError("Discrete actions take no --noise. Use --epsilon.")
    policies = [load_policy(folder.path, *which) for which in _checkpoints(settings)]
    actors = (playing.actor_of(policy, spec, settings.explore) for policy in policies)
    return [with_noise(actor, spec, settings.noise, settings.epsilon) for actor in actors]


def with_noise(actor: Actor, spec: Spec, noise: float, epsilon: float) -> Actor:
    """Returns an actor that explores, with randomness from the episode's seed and the step.

    Args:
        actor: The actor to perturb.
        spec: The environment's spec.
        noise: The standard deviation of Gaussian noise on actions in [-1, 1].
        epsilon: The probability of a uniformly random action.
    """

    def act(observation: np.ndarray, seed: int, step: int) -> np.ndarray:
        rng = np.random.default_rng([seed, step])
        if rng.random() < epsilon:
            action = rng.uniform(-1, 1, spec.action_dim)
            if spec.has_action_mask:
                action[~masks.legal_actions(observation, spec.action_dim)] = -np.inf
            return (action == action.max()).astype(float) if spec.is_discrete else action
        return (actor(observation, seed, step) + rng.normal(0, noise, spec.action_dim)).clip(-1, 1)

    return act if noise or epsilon else actor


def _replayed(folder: ResultFolder, settings: RecordSettings) -> Iterator[Batch]:
    """Yields the episodes in each seed's buffer. The oldest and the newest may be incomplete."""
    config = folder.existing_config()
    envs = config["settings"].get("num_envs", 1)
    for seed, step in _checkpoints(settings):
        checkpoint = folder.find_checkpoint(seed, step)
        if not (held := rows_in_buffer(checkpoint, config)):
            raise UserError(f"Seed {seed} in {folder.path} has no replay buffer to record.")
        pieces = [x for _, x in folder.run(seed).checkpoints.replay_rows(checkpoint, held.start)]
        columns = [
            np.concatenate([x[name] for x in pieces])[-len(held) :] for name in Batch._fields
        ]
        for place in range(envs):
            for episode in _episodes(Batch(*(column[place::envs] for column in columns))):
                yield _with_frames(episode, pieces) if FRAMES in pieces[0] else episode


def _with_frames(episode: Batch, pieces: list[Arrays]) -> Batch:
    """Replaces an episode's frame numbers by the frames, which it looks up in the replay files."""
    numbers = np.concatenate([episode.observations[:1], episode.next_observations])
    stacks = np.zeros((*numbers.shape, pieces[0][FRAMES].shape[1]), np.uint8)
    for piece in pieces:
        places = numbers - min(piece["observations"].min(), piece["next_observations"].min())
        is_here = (places >= 0) & (places < len(piece[FRAMES]))
        stacks[is_here] = piece[FRAMES][places[is_here]]
    return episode._replace(observations=stacks[:-1], next_observations=stacks[1:])


def _episodes(rows: Batch) -> Iterator[Batch]:
    """Splits one environment's consecutive transitions into episodes."""
    # A resume that could not repeat its episode began a new one, without setting `dones`.
    jumps = (rows.next_observations[:-1] != rows.observations[1:]).any(1)
    starts = np.flatnonzero((rows.dones[:-1] == 1) | jumps) + 1
    columns = [np.split(column, starts) for column in rows]
    return map(Batch._make, zip(*columns, strict=True))


def _spaces(spec: Spec) -> tuple[spaces.Space, spaces.Space]:
    """Returns the dataset's spaces. Without frames, an observation of several parts is flat."""
    if spec.frames:
        return minari_frames.observation_space_of(spec), action_space_of(spec)
    spec = masks.without_mask(spec)
    shape = spec.observation_parts[0].shape if _is_one_array(spec) else (spec.observation_dim,)
    return spaces.Box(-np.inf, np.inf, shape), action_space_of(spec)


def _is_one_array(spec: Spec) -> bool:
    first, *others = spec.observation_parts
    return not (others or first.path or first.categories)


def _gymnasium_spec(env_settings: playing.EnvChoice, spec: Spec) -> Any:
    """Returns the `EnvSpec` from which Minari could make this very environment, or else None."""
    name, kwargs, repeat, limit = env_settings[:4]
    registered = gymnasium.registry.get(name)
    if registered is None or repeat > 1 or limit or spec.frames or not _is_one_array(spec):
        return None
    is_plain = isinstance(registered.entry_point, str) and "max_episode_steps" not in (kwargs or {})
    merged = {**registered.kwargs, **(kwargs or {})}
    return dataclasses.replace(registered, kwargs=merged) if is_plain else None
