"""Puts the scores of different tasks on one scale, from 0 to 1."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from jaxrl.analysis import atari_scores
from jaxrl.analysis.runs import Method, RunLog, Source, listed, metric_of_task
from jaxrl.config.sequences import environment_of
from jaxrl.errors import UserError


def normalized(
    methods: Sequence[Method], metric: str, how: str | tuple[float, float]
) -> list[Method]:
    """Returns the methods with `metric` rescaled, so that a low score is 0 and a high one is 1.

    In a sequence, each score is rescaled by the range of the task that it was earned on.

    Args:
        methods: The methods to rescale.
        metric: The name of the score.
        how: The low and the high score; or "observed", for each task's lowest and highest over all
            methods and steps; or "reference", for the dataset's reference scores; or "human", for
            a random player's and a human's scores in each Atari game.

    Raises:
        UserError: If `how` is "reference" or "human", and `metric` is not the return or a task has
            no such scores.
    """
    logged = metric
    if how == "reference":
        _require_references(methods, metric)
        logged = "normalized_score"
        ranges = dict.fromkeys(_tasks(methods), (0.0, 100.0))
    elif how == "human":
        _require_returns(metric)
        ranges = _of_atari_games(methods)
    elif isinstance(how, str):
        ranges = _observed(methods, metric)
    else:
        ranges = dict.fromkeys(_tasks(methods), how)

    def rescaled(run: RunLog, task: str, source: Source) -> RunLog:
        scores: dict[tuple[str, int], float] = {}
        for prefix, step, name, score in _scores(run, task, source, logged):
            low, high = ranges[name]
            scores[prefix + metric, step] = (score - low) / (high - low)
        keys = [prefix + metric for prefix in _prefixes(source)]
        rows = [x | {k: scores.get((k, x["step"])) for k in keys if k in x} for x in run.rows]
        return dataclasses.replace(run, rows=rows)

    def tasks_of(method: Method) -> dict[str, list[RunLog]]:
        return {
            task: [rescaled(run, task, method.sources[task]) for run in runs]
            for task, runs in method.tasks.items()
        }

    return [dataclasses.replace(method, tasks=tasks_of(method)) for method in methods]


def unequal_references(methods: Sequence[Method]) -> list[str]:
    """Returns a note if runs on one task logged `normalized_score` with different references."""
    references = collections.defaultdict(set)
    for method in methods:
        for task, source in method.sources.items():
            if source.config:
                references[task].add(tuple(source.settings.get("reference_scores") or ()))
    mixed = listed(task or "the task" for task, x in references.items() if len(x) > 1)
    note = (
        f"The runs on {mixed} differ in reference_scores, so their normalised scores may have "
        "different scales. --normalize LOW,HIGH puts their returns on one."
    )
    return [note] if mixed else []


def _tasks(methods: Sequence[Method]) -> set[str]:
    return {task for method in methods for task in _environments(method)}


def _environments(method: Method) -> dict[str, str]:
    """Returns the name of each task's environment. A sequence stands for the tasks in it."""
    names: dict[str, str] = {}
    for task, source in method.sources.items():
        settings = source.settings
        inner = {x["name"]: environment_of(settings, x) for x in settings.get("tasks") or ()}
        names |= {k: x.get("env_name") or k for k, x in (inner or {task: settings}).items()}
    return names


def _prefixes(source: Source) -> list[str]:
    """Returns what may precede a score's name in a row: nothing, or a task of a sequence."""
    names = dict.fromkeys(source.turns.names if source.turns else ())
    return ["", *(metric_of_task(name, "") for name in names)]


def _scores(
    run: RunLog, task: str, source: Source, metric: str
) -> Iterator[tuple[str, int, str, float]]:
    """Yields the prefix of each score's key, its step, the task that it is on, and the score."""
    turns = source.turns
    for prefix in _prefixes(source):
        named = turns.task_of(prefix + metric) if turns else task
        for step, score in run.series(prefix + metric).items():
            yield prefix, step, named or (turns.name_at(step) if turns else task), score


def _observed(methods: Sequence[Method], metric: str) -> dict[str, tuple[float, float]]:
    scores = collections.defaultdict(list)
    for method in methods:
        for task, run in method.runs():
            for _, _, name, score in _scores(run, task, method.sources[task], metric):
                scores[name].append(score)
    extremes = {task: (min(x), max(x)) for task, x in scores.items()}
    return {task: (low, high if high > low else low + 1) for task, (low, high) in extremes.items()}


def _of_atari_games(methods: Sequence[Method]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for method in methods:
        for task, name in _environments(method).items():
            if (game := atari_scores.game_in(name)) is None:
                raise UserError(
                    f"No human score is known for {name or f'the unnamed task of {method.name}'}. "
                    "--normalize human is for Atari games, named as in ALE/Pong-v5 or pong. Leave "
                    "the task out with --tasks, or give a low and a high score."
                )
            ranges[task] = atari_scores.RANDOM_AND_HUMAN[game]
    return ranges


def _require_returns(metric: str) -> None:
    if metric != "return":
        raise UserError(
            f"Reference scores are for returns, and not for {metric}. Give --normalize a low and a "
            "high score, or observed."
        )


def _require_references(methods: Sequence[Method], metric: str) -> None:
    _require_returns(metric)
    for method in methods:
        for task, run in method.runs():
            if run.series("return") and not run.series("normalized_score"):
                raise UserError(
                    f"{method.name} has no reference scores for {task or 'its task'}. Give a low "
                    "and a high return, as in --normalize 0,1000."
                )
