"""Reads a run of Stable-Baselines3: its EvalCallback's evaluations.npz, and its monitor files."""

import contextlib
import heapq
import json
import math
import operator
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxrl.analysis.readers.table_file import MOST_BYTES, opened, read_table_file, refusal
from jaxrl.analysis.runs import RunLog
from jaxrl.errors import UserError
from jaxrl.types import Row

EVALUATIONS = "evaluations.npz"
_METRICS = {"results": "return", "ep_lengths": "length", "successes": "success"}
_LONGEST_COMMENT = 100_000


class Episode(NamedTuple):
    unix_time: float
    length: int
    reward: float


def is_log(name: str) -> bool:
    """Returns whether Stable-Baselines3 gives its logs this file name."""
    return name == EVALUATIONS or name.lower().endswith("monitor.csv")


def env_id_of(paths: Sequence[Path]) -> str | None:
    """Returns the environment that one run's monitor files name, if they do.

    Raises:
        UserError: If they name several.
    """
    about = (_about(path) for path in paths if path.name != EVALUATIONS)
    names = {str(x.get("env_id")) for x in about} - {"None"}  # VecMonitor writes None as text
    if len(names) > 1:
        raise UserError(
            f"The monitor files in {paths[0].parent} are of {' and '.join(sorted(names))}. Give "
            "each run a folder of its own."
        )
    return next(iter(names), None)


def read_run(paths: Sequence[Path], seed: int, scores_training: bool) -> RunLog:
    """Reads the logs in one run's folder.

    Args:
        paths: The logs. Several monitor files are the run's parallel environments.
        seed: The number to call the run by.
        scores_training: Whether training episodes give the `return` too, for lack of evaluations.
            They always give the `train_return`.
    """
    rows = [row for path in paths if path.name == EVALUATIONS for row in read_evaluations(path)]
    monitors = [path for path in paths if path.name != EVALUATIONS]
    notes = []
    # A monitor around the evaluation environment would add steps that training never took.
    if of_evaluation := [path for path in monitors if "eval" in path.name.lower()]:
        monitors = [path for path in monitors if path not in of_evaluation]
        notes.append(f"{of_evaluation[0].name} is left out, since it is not of training.")
    if len(monitors) > 1 and scores_training:
        notes.append(f"{len(monitors)} monitor files count as one run's parallel environments.")
    logs = [read_monitor(path, notes) for path in monitors]
    names = ("return", "train_return") if scores_training else ("train_return",)
    episodes, step = [], 0
    for episode in heapq.merge(*logs, key=operator.attrgetter("unix_time")):
        step += episode.length
        reward = episode.reward if math.isfinite(episode.reward) else None
        episodes.append({"step": step, **dict.fromkeys(names, reward)})
    return RunLog(seed, rows, notes=tuple(notes), episodes=episodes)


def read_monitor(path: Path, notes: list[str]) -> list[Episode]:
    """Returns a monitor file's episodes in order, and adds to `notes` if it may be cut short."""
    table = read_table_file(path, lambda titles: [] if {*"rlt"} <= {*titles} else ["r, l and t"])
    start = _about(path).get("t_start")
    times = table.floats("t") + (start if isinstance(start, int | float) else 0)
    columns = (times.tolist(), table.integers("l"), table.floats("r").tolist())
    table.require_one_meaning()
    notes += table.notes
    return list(map(Episode, *columns))


def _about(path: Path) -> dict[str, Any]:
    """Returns the JSON comment above a monitor file's header, or {} if it has none."""
    with opened(path) as file, contextlib.suppress(json.JSONDecodeError, RecursionError):
        if (start := (text := file.read(_LONGEST_COMMENT)).find("#{")) >= 0:
            return dict(json.JSONDecoder().raw_decode(text, start + 1)[0])
    return {}


def read_evaluations(path: Path) -> list[Row]:
    """Returns a row for each evaluation, with the means over its episodes.

    Raises:
        UserError: If the file is damaged or too large, or has other arrays.
    """
    arrays = _arrays(path)
    steps = arrays.pop("timesteps", np.empty(()))
    if "results" not in arrays or steps.ndim != 1:
        raise refusal(path, "it lacks the arrays timesteps and results, which EvalCallback saves")
    if not (np.isfinite(steps).all() and (steps >= 0).all() and (steps % 1 == 0).all()):
        raise refusal(path, "its timesteps are not whole numbers from 0 up")
    if (np.diff(steps.astype(float)) <= 0).any():
        raise refusal(path, "its timesteps do not rise, so it seems to hold several runs")
    rows: list[Row] = [{"step": int(step)} for step in steps.tolist()]
    for key, array in arrays.items():
        if array.shape[:1] != steps.shape or (rows and not array.size):
            raise refusal(path, f"it has {len(steps)} timesteps, but {key} of shape {array.shape}")
        with np.errstate(invalid="ignore", over="ignore"):
            means = array.mean(tuple(range(1, array.ndim)), float).tolist() if rows else []
        for row, mean in zip(rows, means, strict=True):
            row[_METRICS[key]] = mean if math.isfinite(mean) else None
    return rows


def _arrays(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                key = member.filename.removesuffix(".npy")
                if key != "timesteps" and key not in _METRICS:
                    continue
                if member.file_size > MOST_BYTES:
                    raise refusal(path, f"its {key} are past the limit of {MOST_BYTES:,} bytes")
                with archive.open(member) as file:
                    arrays[key] = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise refusal(path, error.strerror or "it is damaged") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise refusal(path, "it is cut short or damaged, or is being written just now") from error
    except (ValueError, MemoryError) as error:
        raise refusal(path, f"it holds no plain arrays of numbers ({error})") from error
    if any(array.dtype.kind not in "biuf" for array in arrays.values()):
        raise refusal(path, "it holds no plain arrays of numbers")
    return arrays
