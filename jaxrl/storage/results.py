"""The results of training, as read from a result folder."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.run_files import Failure
from jaxrl.system.console import note
from jaxrl.types import Row


@dataclasses.dataclass(frozen=True)
class RunResult:
    """One seed's results.

    Attributes:
        seed: The run's seed.
        step: The step of its newest checkpoint, or of its failure.
        failure: The `step` and `reason` of its failure, or None if it has not failed.
        rows: The lines of its metrics.jsonl. For a line that is lost, the step and the return from
            `<seed>.txt`, if that has them.
        stopped_by: The name of the callback that ended it early, or None.
        lost_steps: The steps whose lines metrics.jsonl is known to have lost. Normally empty.
    """

    seed: int
    step: int
    failure: Failure | None
    rows: list[Row] = dataclasses.field(repr=False)
    stopped_by: str | None = None
    lost_steps: tuple[int, ...] = dataclasses.field(default=(), repr=False)

    def series(self, metric: str) -> dict[int, float]:
        """Returns one metric's values.

        Args:
            metric: A key of the rows, such as "return" or "critic_loss".

        Returns:
            The value at each step that logged a finite one.
        """
        return {row["step"]: row[metric] for row in self.rows if row.get(metric) is not None}


@dataclasses.dataclass(frozen=True)
class Results:
    """The results of all the seeds that a launch asked for.

    Attributes:
        save_dir: The result folder.
        runs: Each seed's results, in the order in which the seeds were asked for.
    """

    save_dir: Path
    runs: dict[int, RunResult]

    @property
    def seeds(self) -> list[int]:
        """The seeds, in the order of the rows of `returns`."""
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
        """Returns one metric's values for all seeds.

        Args:
            metric: A key of the logged rows, such as "return" or "critic_loss".

        Returns:
            The steps `(points,)` at which any seed logged it, and the values `(seeds, points)`,
            with NaN where a seed has none.
        """
        series = [run.series(metric) for run in self.runs.values()]
        steps = sorted(set().union(*series))
        values = [[points.get(step, np.nan) for step in steps] for points in series]
        return np.array(steps, int), np.array(values, float)


def read_results(folder: ResultFolder, seeds: Iterable[int]) -> Results:
    """Reads the seeds' results, and prints a note for each log that has lost rows."""
    runs = {}
    for seed in seeds:
        run = folder.run(seed)
        failure, stop = run.failure(), run.stop()
        step = failure.step if failure else max(run.checkpoints.paths().values(), default=0)
        history, stopped_by = run.history(), stop.callback if stop else None
        for text in history.notes:
            note(f"Seed {seed}: {text}")
        lost_steps = tuple(history.lost_steps)
        runs[seed] = RunResult(seed, step, failure, history.rows, stopped_by, lost_steps)
    return Results(folder.path, runs)
