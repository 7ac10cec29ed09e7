"""One progress bar for a study."""

import sys
import time
from collections.abc import Sequence

from jaxrl.studies.supervision import StudyJob
from jaxrl.system.console import LOG_FILE_SECONDS, progress_bar

_TERMINAL_SECONDS = 2


class ProgressBar:
    """It reads the runs' files, so it works with every executor."""

    def __init__(self, jobs: Sequence[StudyJob], show_bar: bool) -> None:
        self._runs = [run for job in jobs for run in job.runs()] if show_bar else []
        every = (config.settings for job in jobs for config in job.parts.values())
        self._every = _TERMINAL_SECONDS if sys.stderr.isatty() else LOG_FILE_SECONDS
        self._drawn = time.monotonic()
        total = sum(x.max_steps * len(x.all_seeds) for x in every)
        self._bar = progress_bar(
            show_bar,
            total=total,
            initial=self._steps(),
            unit=" seed-steps",
            unit_scale=True,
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
