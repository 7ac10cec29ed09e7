"""`jaxrl evaluate`: plays stored policies on the same episodes, and films them."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import gymnasium
import numpy as np

from jaxrl.config.commands import EvaluateSettings
from jaxrl.envs import env_maker
from jaxrl.envs.video import Film, drop_a_missing_renderer, require_writable
from jaxrl.errors import UserError
from jaxrl.policies import playing
from jaxrl.policies.loading import load_policy
from jaxrl.storage.finding import result_folder
from jaxrl.streams import Stream, stream_seed
from jaxrl.system.console import note
from jaxrl.system.files import user_path
from jaxrl.training.evaluators.base import own_metrics, scores
from jaxrl.types import Row


def evaluate(source: str, settings: EvaluateSettings) -> Iterator[Row]:
    """Yields a row of scores for each policy in `source`, a result folder or an exported file."""
    folder = result_folder(source)
    seeds = settings.seeds or ([None] if folder.path.is_file() else folder.sound_seeds())
    policies = [load_policy(folder.path, seed, settings.step) for seed in seeds]
    if policies[0].agent.needs_family:
        raise UserError("A regressor is scored on its test tasks, by `jaxrl regress --compare`.")
    choice = playing.env_settings(settings, policies[0].description["settings"], folder.path)
    videos = _video_paths(settings.video, [policy.description["seed"] for policy in policies])
    if settings.video:
        drop_a_missing_renderer()
    make_env = env_maker(*choice)
    if settings.video and choice.name.rpartition(":")[2] in gymnasium.registry:
        make_env = env_maker(
            *choice._replace(kwargs={**(choice.kwargs or {}), "render_mode": "rgb_array"})
        )
    make_env = make_env.for_policy(policies[0].spec)
    spec = make_env.try_out(note).spec
    numbers = range(settings.episodes)
    episode_seeds = [stream_seed(settings.episode_seed, Stream.SCORING, n) for n in numbers]
    for policy, video in zip(policies, videos, strict=True):
        actor = playing.actor_of(policy, spec)
        games = [(actor, seed) for seed in episode_seeds]
        totals = []
        metrics: list[Mapping[str, float]] = []
        with contextlib.closing(Film(video)) as film:
            for episode in playing.play(make_env, games, film.shoot, metrics.append):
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


def _video_paths(video: str | None, seeds: list[int]) -> list[Path | None]:
    """Returns each seed's video file. With several seeds, the names end in the seed."""
    if video is None:
        return [None] * len(seeds)
    path = user_path(video)
    paths = [path]
    if len(seeds) > 1:
        paths = [path.parent / f"{path.stem}_{seed}{path.suffix}" for seed in seeds]
    for path in paths:
        require_writable(path)
    return [*paths]
