"""A launch's estimated cost, what the estimate assumes, and how both are printed."""

import dataclasses
from collections.abc import Mapping, Sequence

from jaxrl.errors import plural
from jaxrl.launch.cost.kinds import Timed
from jaxrl.launch.cost.seconds import Evaluation
from jaxrl.launch.layout import Site
from jaxrl.launch.planning import Target

NOTABLE = 0.1  # a second figure for the time is given if it is larger by this share


@dataclasses.dataclass(frozen=True)
class Cost:
    """What a launch is estimated to take. Printing it gives the text of `--dry_run`.

    Attributes:
        seconds: The time on the clock, from the command's start to its end.
        most_seconds: That time if every evaluation episode lasts until its time limit.
        phases: The seconds of all jobs together, by what they are spent on.
        memory_bytes: The peak of all processes together on the host, or None on a cluster.
        job_bytes: The peak of the largest job, if it ran alone.
        device_bytes: What the largest job's arrays take of an accelerator, or 0 without one.
        files: The bytes in the result folder at the end, by what they are.
        free_disk_bytes: The room that the folder has.
        runs: How many runs have steps left.
        jobs: How many jobs train them.
        at_once: How many of those may run together.
        assumptions: What the figures rest on, in sentences.
    """

    seconds: float
    most_seconds: float
    phases: Mapping[str, float]
    memory_bytes: int | None
    job_bytes: int
    device_bytes: int
    files: Mapping[str, float]
    free_disk_bytes: int
    runs: int
    jobs: int
    at_once: int
    assumptions: Sequence[str]

    @property
    def hours(self) -> float:
        """The time on the clock, in hours."""
        return self.seconds / 3600

    @property
    def disk_bytes(self) -> int:
        """The size of the result folder at the end."""
        return round(sum(self.files.values()))

    def __str__(self) -> str:
        if not self.runs:
            return "Nothing is left to train."
        lines = [f"Time    {self._time()}", f"Memory  {self._memory()}", f"Disk    {self._disk()}"]
        if self.most_seconds > (1 + NOTABLE) * self.seconds:
            longest = duration(self.most_seconds)
            lines.append(f"It takes up to {longest} if evaluation episodes reach their time limit.")
        if self.disk_bytes > self.free_disk_bytes:
            lines.append(
                f"The disk has room for only {size(self.free_disk_bytes)}. Choose another "
                "--save_dir, or keep fewer checkpoints or transitions."
            )
        return "\n".join([*lines, "This assumes that:", *(f"- {x}" for x in self.assumptions)])

    def _time(self) -> str:
        total = sum(self.phases.values())
        shares = {name: x / total for name, x in _largest_first(self.phases) if x >= total / 100}
        spent = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        queue = f", {self.at_once} at a time" if self.at_once < self.jobs else ""
        jobs = f"{plural(self.runs, 'run')} in {plural(self.jobs, 'job')}{queue}"
        return f"{duration(self.seconds)} for {jobs}: {spent}"

    def _memory(self) -> str:
        if self.memory_bytes is None:
            return f"{size(self.job_bytes)} for the largest job"
        device = f", and {size(self.device_bytes)} of arrays on an accelerator"
        peak = f"{size(self.memory_bytes)} at the peak of all processes"
        return peak + device if self.device_bytes else peak

    def _disk(self) -> str:
        parts = ", ".join(f"{name} {size(x)}" for name, x in _largest_first(self.files) if x)
        return f"{size(self.disk_bytes)} at the end: {parts}"


def duration(seconds: float) -> str:
    """Returns a time such as "2.41 hours". One that is short also gets a smaller unit."""
    hours = seconds / 3600
    if hours >= 1:
        return f"{_rounded(hours)} hours"
    if seconds >= 120:
        return f"{_rounded(seconds / 60)} minutes ({hours:.2f} hours)"
    return f"{_rounded(seconds)} seconds ({hours:.4f} hours)"


def size(count: float) -> str:
    """Returns a number of bytes in the largest unit of which there is at least one."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 2**power:
            return f"{_rounded(count / 2**power)} {unit}"
    return f"{count:.0f} bytes"


def _rounded(number: float) -> str:
    """Returns three digits of a number, or all that precede the point."""
    return (
        f"{number:,.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"
    )


def _largest_first(amounts: Mapping[str, float]) -> list[tuple[str, float]]:
    return sorted(amounts.items(), key=lambda item: -item[1])


def assumptions(
    timed: Sequence[Timed], evaluations: Sequence[Evaluation], targets: Sequence[Target], site: Site
) -> list[str]:
    """Returns the sentences that go on from "This assumes that"."""
    texts = ["the machine stays as busy as it is now, and steps cost what the first ones did"]
    if not site.is_local:
        texts[0] = "each node is as fast as this machine, and no job waits in the cluster's queue"
    if lengths := [x.length for x in evaluations if x.length and x.was_played]:
        texts.append(
            f"evaluation episodes last {_span(lengths)} steps, as an untrained agent's did"
        )
    if lengths := [x.length for x in evaluations if x.length and not x.was_played]:
        texts.append(f"evaluation episodes that were too slow to play last {_span(lengths)} steps")
    if (compiling := max((x.compiling for x in timed), default=0)) >= 1:
        texts.append(
            f"the programs stay in the cache; compiling them took {compiling:.0f} more seconds"
        )
    every = [target.settings for target in targets if target.pending]
    if any(x.tasks for x in every):
        texts.append("training on each task of a sequence costs what it does on the first")
    plans = (target.experiment.plan for target in targets if target.pending)
    if any(x.trigger for plan in plans for x in plan.scheduled.values()):
        texts.append("triggers fire as often as they did at the start")
    if any(x.callbacks or x.wandb or x.tensorboard for x in every):
        texts.append("callbacks, wandb and TensorBoard cost nothing; none of them was run")
    return [*texts, "no run fails or is stopped early"]


def _span(numbers: Sequence[float]) -> str:
    low, high = f"{min(numbers):,.0f}", f"{max(numbers):,.0f}"
    return low if low == high else f"{low} to {high}"
