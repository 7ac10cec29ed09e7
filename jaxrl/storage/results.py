"""What a result folder says about its runs."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.run_files import Failure
from jaxrl.types import Row


@dataclasses.dataclass(frozen=True)
class RunResult:
    seed: int
    step: int  # of the newest checkpoint, or of the failure
    failure: Failure | None
    rows: list[Row] = dataclasses.field(repr=False)  # the lines of metrics.jsonl

    def series(self, metric: str) -> dict[int, float]:
        """The metric's value at each step that logged it."""
        return {row["step"]: row[metric] for row in self.rows if row.get(metric) is not None}


@dataclasses.dataclass(frozen=True)
class Results:
    save_dir: Path
    runs: dict[int, RunResult]  # by seed, in the order asked for

    @property
    def seeds(self) -> list[int]:
        return list(self.runs)

    @property
    def steps(self) -> np.ndarray:
        """The steps at which evaluations took place, `(evaluations,)`."""
        return self.curves("return")[0]

    @property
    def returns(self) -> np.ndarray:
        """Mean evaluation returns `(seeds, evaluations)`; NaN where a seed has none."""
        return self.curves("return")[1]

    def curves(self, metric: str) -> tuple[np.ndarray, np.ndarray]:
        """Steps `(points,)` and values `(seeds, points)` of any metric; NaN where there is none."""
        series = [run.series(metric) for run in self.runs.values()]
        steps = sorted(set().union(*series))
        values = [[points.get(step, np.nan) for step in steps] for points in series]
        return np.array(steps, int), np.array(values, float)


def read_results(folder: ResultFolder, seeds: Iterable[int]) -> Results:
    runs = {}
    for seed in seeds:
        run = folder.run(seed)
        failure = run.failure()
        step = failure.step if failure else max(run.checkpoints.paths().values(), default=0)
        runs[seed] = RunResult(seed, step, failure, run.logs.rows())
    return Results(folder.path, runs)
