"""What the user sees: one progress bar for all workers, notes, and the closing table."""

import math
import statistics
import time
from collections import deque
from collections.abc import Sequence

import tqdm

from jaxrl.callbacks.events import Event, Failed, Logged, Note, Progress, Reporter, Stopped
from jaxrl.launch.job_plan import JobPlan, RunId
from jaxrl.storage.results import Results, RunResult
from jaxrl.system.console import note, progress_bar

# The bar shows the first of these that has been logged, and the closing table all that have.
_HEADLINES = (
    "return",
    "normalized_score",
    "train_return",
    "validation_action_error",
    "validation_total_loss",
)
_SPEED_WINDOW_SECONDS, _DRAW_SECONDS = 20, 0.1


class Monitor:
    """Shows a launch's events. The bar stands at the runs' mean step; its speed is their sum."""

    def __init__(self, jobs: Sequence[JobPlan], observer: Reporter | None) -> None:
        self._observer = observer
        self._steps: dict[RunId, int] = {}
        self._max_steps: dict[RunId, int] = {}
        for job in jobs:
            for (label, seed), files in job.run_files().items():
                settings, saved = job.parts[label].settings, files.checkpoints.paths().values()
                self._steps[label, seed] = max(saved, default=settings.branch_step or 0)
                self._max_steps[label, seed] = settings.max_steps
        self._latest: dict[str, dict[RunId, float]] = {name: {} for name in _HEADLINES}
        self._notes: set[str] = set()  # each is printed once, although several runs may send it
        self._steps_made = 0
        self._history: deque[tuple[float, int]] = deque()  # of the clock and `_steps_made`
        self._bar = progress_bar(
            jobs[0].settings.tqdm,
            total=int(statistics.fmean(self._max_steps.values())),
            initial=int(statistics.fmean(self._steps.values())),
            bar_format="{percentage:3.0f}%|{bar}| step {n:,}/{total:,}{postfix}",
        )

    def __call__(self, event: Event) -> None:
        if self._observer:
            self._observer(event)
        if not (isinstance(event, Note) and event.text in self._notes):
            print_event(event)
        match event:
            case Note(text=text):
                self._notes.add(text)
            case Progress(seeds=seeds, labels=labels, step=step):
                for run in self._steps.keys() & zip(labels, seeds, strict=True):
                    gain = max(step - self._steps[run], 0)  # a restarted job repeats some steps
                    self._steps[run] += gain
                    self._steps_made += gain
                if not self._history or time.monotonic() > self._history[-1][0] + _DRAW_SECONDS:
                    self._draw()
            case Logged(seed=seed, label=label, row=row):
                for name, latest in self._latest.items():
                    if row.get(name) is not None and not math.isnan(row[name]):
                        latest[label, seed] = row[name]
            case Stopped(seed=seed, label=label):
                self._steps[label, seed] = self._max_steps[label, seed]
            case Failed(seed=seed, label=label):
                self._steps.pop((label, seed), None)
                for latest in self._latest.values():
                    latest.pop((label, seed), None)

    def close(self) -> None:
        self._draw()  # an evaluation in the background may have ended after the last step
        self._bar.close()

    def _draw(self) -> None:
        if not self._steps:
            return
        now = time.monotonic()
        self._history.append((now, self._steps_made))
        while len(self._history) > 2 and self._history[0][0] < now - _SPEED_WINDOW_SECONDS:
            self._history.popleft()
        parts = []
        if name := next((name for name in _HEADLINES if self._latest[name]), None):
            mean = statistics.fmean(self._latest[name].values())
            parts.append(f"{name.replace('_', ' ')} {_rounded(mean)}")
        then, made_then = self._history[0]
        if self._steps_made > made_then and now > then:
            speed = (self._steps_made - made_then) / (now - then)
            left = sum(self._max_steps[run] - step for run, step in self._steps.items()) / speed
            parts += [f"{speed:,.0f} seed-steps/s", f"{tqdm.tqdm.format_interval(left)} left"]
        self._bar.set_postfix_str(", ".join(parts), refresh=False)
        self._bar.update(int(statistics.fmean(self._steps.values())) - self._bar.n)


def print_event(event: Event) -> None:
    """Prints a note or a failure, and ignores other events."""
    match event:
        case Failed(seed=seed, step=step, reason=reason, label=label):
            name = f"Seed {seed} of {label}" if label else f"Seed {seed}"
            note(f"{name} failed at step {step:,} and was stopped: {reason}")
            note(f"The details are in seed_{seed}/failure.json.")
        case Note(text=text):
            note(text)


def closing_table(results: Results, max_steps: int) -> str:
    """Returns a line for each seed, and the mean return at the last evaluation."""
    runs = results.runs.values()
    columns = {"seed": [str(run.seed) for run in runs], "step": [f"{run.step:,}" for run in runs]}
    for name in _HEADLINES:
        series = [list(run.series(name).values()) for run in runs]
        if name == "normalized_score":  # an older one would not belong to the return beside it
            series = [
                x if x and max(run.series(name)) >= max(run.series("return"), default=0) else []
                for run, x in zip(runs, series, strict=True)
            ]
        if not any(series):
            continue
        columns[name.replace("_", " ")] = [_rounded(x[-1]) if x else "-" for x in series]
        if name == "return":
            columns["best"] = [_rounded(max(x)) if x else "-" for x in series]
    widths = [max(map(len, [title, *cells])) for title, cells in columns.items()]
    widths.append(0)  # the status is not padded
    columns["status"] = [
        _status(run, max_steps) + ("; its log has lost rows" if run.lost_steps else "")
        for run in runs
    ]
    table = [tuple(columns), *zip(*columns.values(), strict=True)]
    lines = ["  ".join(map(str.rjust, line, widths)) for line in table]

    if len(results.steps):
        step = int(results.steps[-1])
        by_seed = (run.series("return") for run in results.runs.values())
        last = [returns[step] for returns in by_seed if step in returns]
        spread = ""
        if len(last) > 1:
            spread = f" ± {_rounded(statistics.stdev(last))} (standard deviation)"
        lines.append(
            f"Return at step {step:,}: {_rounded(statistics.fmean(last))}{spread}, "
            f"from {len(last)} of {len(results.runs)} seeds."
        )
    return "\n".join([*lines, f"Results are in {results.save_dir}"])


def _status(run: RunResult, max_steps: int) -> str:
    if run.failure:
        return f"failed: {run.failure.reason.splitlines()[0]}"
    if run.stopped_by and run.step < max_steps:
        return f"finished early, by {run.stopped_by}"
    return "finished" if run.step >= max_steps else "stopped"


def _rounded(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 10 else f"{value:.1f}"
