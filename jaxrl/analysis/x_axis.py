"""The x axis of the figures that follow training: steps, updates or wall time."""

from typing import NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl.analysis.bands import Band
from jaxrl.analysis.report import Report


class XAxis(NamedTuple):
    against: str
    label: str
    size: int = 1  # of the label's unit, in seconds if that is a time

    @classmethod
    def of(cls, report: Report) -> Self:
        against = report.settings.against
        if against != "time":
            return cls(against, report.unit.capitalize())
        runs = (run for x in report.plotted for _, run in x.method.runs())
        longest = max((x for run in runs for x in run.seconds.values()), default=0)
        if longest > 10_000:
            return cls(against, "Wall time (h)", 3600)
        if longest > 300:
            return cls(against, "Wall time (min)", 60)
        return cls(against, "Wall time (s)")

    def places(self, band: Band) -> np.ndarray:
        """Returns where a curve's points lie, `(points,)`."""
        if self.against == "time":
            return band.seconds / self.size
        return band.updates if self.against == "updates" else band.steps

    def set_ticks(self, panel: Axes, panels: int) -> None:
        panel.xaxis.set_major_locator(MaxNLocator(4 if panels > 1 else 7, steps=[1, 2, 5, 10]))
        if self.against != "time":
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
