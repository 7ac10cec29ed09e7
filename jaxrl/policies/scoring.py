"""`jaxrl evaluate`: plays stored policies on the same episodes, and films them."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import gymnasium
import numpy as np

from jaxrl.config.commands import EvaluateSettings
from jaxrl.config.sequences import task_names
from jaxrl.envs import scrambled
from jaxrl.envs.video import Film, choose_a_renderer, require_writable
from jaxrl.errors import UserError
from jaxrl.policies import playing
from jaxrl.policies.loading import Policy, load_policy
from jaxrl.storage.finding import result_folder
from jaxrl.streams import Stream, stream_seed
from jaxrl.system.console import note
from jaxrl.system.files import user_path
from jaxrl.training.evaluators.base import own_metrics, scores
from jaxrl.types import Row


def evaluate(source: str, settings: EvaluateSettings) -> Iterator[Row]:
    """Yields a row of scores for each policy in `source`, a result folder or an exported file.

    A sequence's policies get a row for each task, unless the flags choose an environment.
    """
    folder = result_folder(source)
    seeds = settings.seeds or ([None] if folder.path.is_file() else folder.sound_seeds())
    names = [] if folder.path.is_file() else task_names(folder.existing_config()["settings"])
    if not names or settings.env_name or settings.env_kwargs:
        policies = [load_policy(folder.path, seed, settings.step) for seed in seeds]
        yield from _scores_of(policies, settings, folder.path)
        return
    for name in dict.fromkeys(names):
        policies = [load_policy(folder.path, seed, settings.step, task=name) for seed in seeds]
        rows = _scores_of(policies, settings, folder.path, f"_task{names.index(name)}")
        yield from ({"task": name, **row} for row in rows)


def _scores_of(
    policies: list[Policy], settings: EvaluateSettings, source: Path, video_suffix: str = ""
) -> Iterator[Row]:
    """Yields each policy's scores in the first one's environment."""
    if policies[0].agent.needs_family:
        raise UserError("A regressor is scored on its test tasks, by `jaxrl regress --compare`.")
    choice = playing.env_settings(settings, policies[0].description["settings"], source)
    seeds = [policy.description["seed"] for policy in policies]
    videos = _video_paths(settings.video, seeds, video_suffix)
    if settings.video:
        choose_a_renderer()
    env_id = choice.name.removeprefix(scrambled.PREFIX).rpartition(":")[2]
    if settings.video and env_id in gymnasium.registry:
        choice = choice._replace(kwargs={**(choice.kwargs or {}), "render_mode": "rgb_array"})
    make_env = choice.maker().for_policy(policies[0].spec)
    spec = make_env.try_out(note).spec
    numbers = range(settings.episodes)
    episode_seeds = [stream_seed(settings.episode_seed, Stream.SCORING, n) for n in numbers]
    for policy, video in zip(policies, videos, strict=True):
        actor = playing.actor_of(policy, spec)
        games = [(actor, seed) for seed in episode_seeds]
        totals = []
        metrics: list[Mapping[str, float]] = []
        with contextlib.closing(Film(video)) as film:
            played = playing.play(
                make_env, games, film.shoot, metrics.append, keep_observations=False
            )
            for episode in played:
                totals.append((episode.rewards.sum(), len(episode.rewards)))
                film.finish()  # only the first episode is filmed
        row = {
            "seed": policy.description["seed"],
            "step": policy.step,
            **scores(*np.array(totals).T),
            **own_metrics(metrics),
        }
        if video:
            row["video"] = str(video)
        yield row


def _video_paths(video: str | None, seeds: list[int], suffix: str = "") -> list[Path | None]:
    """Returns each seed's video file. With several seeds, the names end in the seed."""
    if video is None:
        return [None] * len(seeds)
    path = user_path(video)
    endings = [f"_{seed}" for seed in seeds] if len(seeds) > 1 else [""]
    paths = [path.parent / f"{path.stem}{suffix}{x}{path.suffix}" for x in endings]
    for path in paths:
        require_writable(path)
    return [*paths]
