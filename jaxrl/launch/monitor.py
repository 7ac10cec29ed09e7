"""What the user sees: one progress bar for all workers, notes, and the closing table."""

import statistics
import time
from collections import deque
from collections.abc import Mapping

import tqdm

from jaxrl.storage.results import Results, RunResult
from jaxrl.storage.wandb_mirror import WandbMirror
from jaxrl.system.console import note, progress_bar
from jaxrl.training.events import Failed, Logged, Message, Note, Progress, Reporter

# The bar shows the first of these that has been logged, and the closing table all that have.
_HEADLINES = (
    "return",
    "normalized_score",
    "train_return",
    "validation_action_error",
    "validation_total_loss",
)
_SPEED_WINDOW_SECONDS = 20


class Monitor:
    """A `Reporter`. The bar stands at the seeds' mean step; its speed is their sum."""

    def __init__(
        self,
        steps: Mapping[int, int],
        max_steps: int,
        show_bar: bool,
        mirror: WandbMirror | None,
        observer: Reporter | None,
    ) -> None:
        self._steps = dict(steps)
        self._max_steps = max_steps
        self._mirror = mirror
        self._observer = observer
        self._latest: dict[str, dict[int, float]] = {name: {} for name in _HEADLINES}
        self._steps_made = 0
        self._history: deque[tuple[float, int]] = deque()
        self._bar = progress_bar(
            show_bar,
            total=max_steps,
            initial=int(statistics.fmean(steps.values())),
            bar_format="{percentage:3.0f}%|{bar}| step {n:,}/{total:,}{postfix}",
        )

    def __call__(self, message: Message) -> None:
        if self._observer:
            self._observer(message)
        match message:
            case Progress(seeds, step):
                self._steps_made += sum(step - self._steps[seed] for seed in seeds)
                self._steps.update(dict.fromkeys(seeds, step))
                self._draw()
            case Logged(seed, row):
                for name, latest in self._latest.items():
                    if row.get(name) is not None and row[name] == row[name]:
                        latest[seed] = row[name]
                if self._mirror:
                    self._mirror.log(seed, row)
            case Failed(seed, step, reason):
                del self._steps[seed]
                for latest in self._latest.values():
                    latest.pop(seed, None)
                note(f"Seed {seed} failed at step {step:,} and was stopped: {reason}")
                note(f"The details are in seed_{seed}/failure.json.")
            case Note(text):
                note(text)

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
        parts = [
            f"{name.replace('_', ' ')} {_rounded(statistics.fmean(latest.values()))}"
            for name, latest in self._latest.items()
            if latest
        ][:1]
        then, made_then = self._history[0]
        if self._steps_made > made_then and now > then:
            speed = (self._steps_made - made_then) / (now - then)
            left = sum(self._max_steps - step for step in self._steps.values()) / speed
            parts += [f"{speed:,.0f} seed-steps/s", f"{tqdm.tqdm.format_interval(left)} left"]
        self._bar.set_postfix_str(", ".join(parts), refresh=False)
        self._bar.update(int(statistics.fmean(self._steps.values())) - self._bar.n)


def closing_table(results: Results, max_steps: int) -> str:
    """One line per seed, and the mean of the seeds whose last evaluation is the latest one."""
    runs = results.runs.values()
    columns = {"seed": [str(run.seed) for run in runs], "step": [f"{run.step:,}" for run in runs]}
    for name in _HEADLINES:
        series = [list(run.series(name).values()) for run in runs]
        if any(series):
            columns[name.replace("_", " ")] = [_rounded(x[-1]) if x else "-" for x in series]
        if any(series) and name == "return":
            columns["best"] = [_rounded(max(x)) if x else "-" for x in series]
    widths = [max(map(len, [title, *cells])) for title, cells in columns.items()] + [0]
    columns["status"] = [_status(run, max_steps) for run in runs]
    table = [tuple(columns), *zip(*columns.values(), strict=True)]
    lines = ["  ".join(map(str.rjust, line, widths)) for line in table]

    if len(results.steps):
        step = int(results.steps[-1])
        by_seed = (run.series("return") for run in results.runs.values())
        last = [returns[step] for returns in by_seed if step in returns]
        spread = (
            f" ± {_rounded(statistics.stdev(last))} (standard deviation)" if len(last) > 1 else ""
        )
        lines.append(
            f"Return at step {step:,}: {_rounded(statistics.fmean(last))}{spread}, "
            f"from {len(last)} of {len(results.runs)} seeds."
        )
    return "\n".join([*lines, f"Results are in {results.save_dir}"])


def _status(run: RunResult, max_steps: int) -> str:
    if run.failure:
        return f"failed: {run.failure.reason.splitlines()[0]}"
    return "finished" if run.step >= max_steps else "stopped"


def _rounded(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 10 else f"{value:.1f}"
