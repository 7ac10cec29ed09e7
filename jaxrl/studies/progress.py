"""One progress bar for a study."""

import sys
import time
from collections.abc import Sequence

import tqdm

from jaxrl.console import Forgiving
from jaxrl.studies.supervision import StudyJob

_BAR_SECONDS, _LOG_FILE_BAR_SECONDS = 2, 60


class ProgressBar:
    """It reads the runs' files, so it works with every executor."""

    def __init__(self, jobs: Sequence[StudyJob], show_bar: bool) -> None:
        self._runs = [run for job in jobs for run in job.runs()] if show_bar else []
        every = (config.settings for job in jobs for config in job.parts.values())
        self._every = _BAR_SECONDS if sys.stderr.isatty() else _LOG_FILE_BAR_SECONDS
        self._drawn = time.monotonic()
        self._bar = tqdm.tqdm(
            total=sum(x.max_steps * len(x.all_seeds) for x in every),
            initial=self._steps(),
            disable=not show_bar,
            file=Forgiving(sys.stderr),
            unit=" seed-steps",
            unit_scale=True,
            dynamic_ncols=True,
            smoothing=0.05,
        )

    def draw(self) -> None:
        if time.monotonic() - self._drawn > self._every:
            self._bar.update(self._steps() - self._bar.n)
            self._drawn = time.monotonic()

    def close(self) -> None:
        self._bar.update(self._steps() - self._bar.n)
        self._bar.close()

    def _steps(self) -> int:
        return sum(run.latest_step() for run in self._runs)
