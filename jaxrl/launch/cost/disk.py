"""How often a run logs and saves, and what it leaves on the disk."""

import contextlib
import math
from pathlib import Path

from jaxrl.config.settings import Settings
from jaxrl.storage.checkpoints import NEWEST_KEPT
from jaxrl.training.timed_loop import Timings, row_bytes

# Rows that a rehearsal does not write: one of timing.jsonl, and the scores of an evaluation.
TIMING_ROW_BYTES, USUAL_SCORES_BYTES = 320, 800


def count_multiples(interval: int, start: int, stop: int) -> int:
    """Returns how many of the steps from `start + 1` to `stop` end an interval. 0 never ends."""
    return max(stop // interval - start // interval, 0) if interval else 0


def count_evaluations(settings: Settings, start: int) -> int:
    """Returns how many evaluations follow step `start`. Each task of a sequence ends with one."""
    if not settings.eval_interval:
        return 0
    intervals = settings.eval_interval, settings.steps_per_task or 0
    return _count_either(*intervals, start, settings.max_steps)


def count_saves(settings: Settings, start: int) -> int:
    """Returns how many checkpoints a run writes after step `start`."""
    intervals, end = (settings.checkpoint_freq, settings.keep_interval), settings.max_steps
    listed = {step for step in (*settings.keep_steps, end) if start < step <= end}
    others = [step for step in listed if all(step % x for x in intervals if x)]
    return _count_either(*intervals, start, end) + len(others)


def _count_either(one: int, other: int, start: int, stop: int) -> int:
    counts = [count_multiples(x, start, stop) for x in (one, other, math.lcm(one, other))]
    return counts[0] + counts[1] - counts[2]


def run_bytes(settings: Settings, timings: Timings, forgotten_steps: int = 0) -> dict[str, float]:
    """Returns the bytes of one finished run's checkpoints, replay and logs.

    Args:
        settings: The run's.
        timings: Those of its kind, which have the sizes.
        forgotten_steps: How many of the first steps have left no transitions to a branch.
    """
    first, end, every = settings.branch_step or 0, settings.max_steps, settings.keep_interval
    newest = [end]
    while len(newest) < NEWEST_KEPT:
        newest.append(_save_before(newest[-1], settings))
    kept = [*settings.keep_steps, *(range(every, end + 1, every) if every else ())]
    steps = sorted({*newest, *(step for step in kept if first <= step <= end)})
    rows, covered = 0, forgotten_steps * settings.num_envs
    for step in steps:
        oldest = _oldest_row_on_disk(step, settings, timings.rows_per_segment)
        rows += step * settings.num_envs - max(oldest, covered)
        covered = step * settings.num_envs
    return {
        "checkpoints": len(steps) * timings.checkpoint_bytes,
        "replay": rows * timings.transition_bytes,
        "logs": _log_bytes(settings, timings),
    }


def _save_before(step: int, settings: Settings) -> int:
    """Returns the step of the last checkpoint before `step`, or else of the run's first."""
    intervals = filter(None, (settings.checkpoint_freq, settings.keep_interval))
    listed = (x for x in settings.keep_steps if x < step)
    return max([settings.branch_step or 0, *listed, *((step - 1) // x * x for x in intervals)])


def _oldest_row_on_disk(step: int, settings: Settings, per_file: int) -> int:
    """Returns the first transition in the files that the checkpoint of `step` needs."""
    envs, capacity = settings.num_envs, settings.buffer_capacity
    oldest = max(step * envs - capacity, 0)
    if oldest >= _save_before(step, settings) * envs:  # no earlier file is of use
        return oldest
    # Its file is one of those that were cut from the rows after some earlier checkpoint.
    saved = _save_before(oldest // envs + 1, settings) * envs
    cut_from = saved if saved <= oldest else max(saved - capacity, 0)  # a branch's first rows
    return oldest - (oldest - cut_from) % per_file


def _log_bytes(settings: Settings, timings: Timings) -> int:
    end, played = settings.max_steps, timings.evaluation
    scores = row_bytes(played.rows) if played and played.rows else USUAL_SCORES_BYTES
    rows = _count_either(settings.log_interval, settings.eval_interval, 0, end)
    return (
        count_multiples(settings.log_interval, 0, end) * timings.log_row_bytes
        + count_multiples(settings.diagnostics_interval, 0, end) * timings.diagnostics_row_bytes
        + count_evaluations(settings, 0) * scores
        + rows * TIMING_ROW_BYTES
    )


def bytes_in(folder: Path) -> int:
    """Returns the size of all files within a folder, which need not exist."""
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # a job that is training deletes old files
            total += path.stat().st_size if path.is_file() else 0
    return total
