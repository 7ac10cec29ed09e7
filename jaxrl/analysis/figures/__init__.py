"""A report's figures. Draw and save them within `matplotlib.rc_context(style.RC)`."""

from collections.abc import Iterator

from jaxrl.analysis.figures import aggregates, curves, learning, sequences
from jaxrl.analysis.figures.style import Plot
from jaxrl.analysis.report import Report


def plots_of(report: Report) -> Iterator[Plot]:
    """Yields every figure of the report."""
    yield from sequences.position_plots(report)
    yield from curves.curve_plots(report)
    yield aggregates.interval_plot(report)
    if report.improvements:
        yield aggregates.improvement_plot(report)
    yield aggregates.profile_plot(report)
    if report.settings.reach:
        yield learning.reach_plot(report)
    if report.ratios:
        yield learning.ratio_plot(report)
    if report.deployments:
        yield aggregates.deployment_plot(report)
