"""Writes Minari datasets, through the minari library."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.datasets import minari_frames
from jaxrl.datasets.minari_format import ENV_FLAGS, ENV_NAME, ID, MAIN_FILE
from jaxrl.errors import UserError
from jaxrl.system.files import new_folder, user_path
from jaxrl.types import Batch, Spec


def write_minari(
    path: str | os.PathLike[str],
    episodes: Iterable[Batch],
    observation_space: Any,
    action_space: Any,
    env_name: str | None = None,
    env_spec: Any = None,
    description: str = "",
    *,
    framed: Spec | None = None,
    env_flags: Mapping[str, Any] | None = None,
) -> Path:
    """Writes episodes as a new Minari dataset.

    Args:
        path: The new folder, which appears only once it is complete.
        episodes: A `Batch` of `(steps, ...)` arrays for each episode, with actions in the
            environment's units. Only the last next observation is stored. An episode whose last
            mask is not 0 is marked as truncated.
        observation_space: The Gymnasium space of the observations, a Box or a Discrete.
        action_space: The Gymnasium space of the actions. For a Dict or a Tuple, an episode's
            actions are a dict or a tuple of arrays `(steps, ...)`.
        env_name: The environment's name, which `read_dataset` gives back.
        env_spec: A Gymnasium `EnvSpec`, with which Minari can make the environment again.
        description: Text for the dataset's metadata.
        framed: A spec with `frames`, if observations are its stacks `(steps, stack, frame_bytes)`.
            Single frames are then written, compressed without loss, and `observation_space` is
            that of one frame.
        env_flags: The `action_repeat` and the `camera` of the recording. Training with others gets
            a note.

    Returns:
        The absolute path of the new folder.

    Raises:
        UserError: If `path` exists or cannot be written, or there is no episode.
    """
    import h5py
    import minari
    from minari.dataset.minari_storage import MinariStorage

    path = user_path(path)
    with new_folder(path) as folder:
        storage = MinariStorage.new(
            folder / "data", observation_space, action_space, env_spec, jpeg_encoding=False
        )
        labels: dict[str, Any] = {ENV_NAME: env_name, "description": description}
        if env_flags:
            labels[ENV_FLAGS] = dict(env_flags)
        if framed and framed.frames:
            labels[minari_frames.STACK] = framed.frames.stack
        storage.update_metadata(
            {"dataset_id": _id_for(path), "minari_version": minari.__version__, **labels}
        )
        if framed:
            for episode in episodes:
                number = storage.total_episodes
                storage.update_episodes([_episode_buffer(number, episode, None, action_space)])
                # Minari itself compresses images only as JPEG, which would change them.
                with h5py.File(folder / "data" / MAIN_FILE, "a") as file:
                    minari_frames.write_frames(file[f"episode_{number}"], episode, framed)
                del episode  # before the next one is played
            storage.update_metadata({"dataset_size": storage.get_size()})
        else:
            storage.update_episodes(
                _episode_buffer(number, episode, observation_space, action_space)
                for number, episode in enumerate(episodes)
            )
        if not storage.total_episodes:
            raise UserError("There is no episode to write.")
    return path


def _episode_buffer(number: int, episode: Batch, observation_space: Any, action_space: Any) -> Any:
    from minari.data_collector import EpisodeBuffer

    def within(space: Any, values: Any) -> Any:
        if space.shape is None:  # a Dict or a Tuple, whose values have their dtypes already
            return values
        return np.asarray(values, space.dtype).reshape(len(values), *space.shape)

    observations = None
    if observation_space is not None:
        seen = np.concatenate([episode.observations, episode.next_observations[-1:]])
        observations = within(observation_space, seen)
    terminations: Any = np.asarray(episode.masks) == 0
    truncations = ~terminations & (np.arange(len(terminations)) == len(terminations) - 1)
    return EpisodeBuffer(
        id=number,
        observations=observations,
        actions=within(action_space, episode.actions),
        rewards=np.asarray(episode.rewards, float),
        terminations=terminations,
        truncations=truncations,
        infos={},
    )


def _id_for(path: Path) -> str:
    """Returns a valid Minari id: for a folder in Minari's local store, the one that finds it."""
    store = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets")
    inside = path.relative_to(store.absolute()) if path.is_relative_to(store.absolute()) else None
    candidates = (str(inside), path.name, re.sub(r"\W+", "_", path.name) + "-v0")
    return next(x for x in candidates if ID.fullmatch(x))
