"""A job as the planner describes it and an executor carries it. This module imports no JAX."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from jaxrl.config import Config
from jaxrl.config.settings import Settings
from jaxrl.errors import name_seeds, plural
from jaxrl.storage.run_files import RunFiles

if TYPE_CHECKING:
    from jaxrl.launch.experiment import Experiment
    from jaxrl.training.run import Run

RunId = tuple[str, int]  # a label and a seed


@dataclasses.dataclass(frozen=True, eq=False)
class JobPlan:
    """The runs that one process is to train.

    The configs say everything, so a job can be run again, on any node, from its checkpoints.
    On the launcher's machine, `experiments` and `checked_runs` spare a worker from trying the
    environment, reading the dataset and verifying the checkpoints a second time.
    """

    # By label, each with this job's seeds. `jaxrl train` uses the label "".
    parts: dict[str, Config]
    stacks: int
    width: int  # of the widest stack
    memory: int  # the estimated bytes in which it trains: a GPU's, or else the host's
    host_memory: int = 0  # the estimated bytes that it takes on the host, at its peak
    experiments: Mapping[str, "Experiment"] = dataclasses.field(default_factory=dict)
    checked_runs: Mapping[RunId, "Run"] = dataclasses.field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        """The first part's settings. Whatever concerns the whole process is equal in all parts."""
        return next(iter(self.parts.values())).settings

    @property
    def runs(self) -> int:
        return sum(len(config.settings.all_seeds) for config in self.parts.values())

    @property
    def name(self) -> str:
        """A name for messages, such as "seeds 0, 1" or "sac on walker-walk (seed 0)"."""
        label, *others = self.parts
        seeds = name_seeds(self.settings.all_seeds)
        name = f"{label} ({seeds})" if label else seeds
        return f"{name}, and {plural(len(others), 'more point')}" if others else name

    def run_files(self) -> dict[RunId, RunFiles]:
        return {
            (label, seed): RunFiles(Path(config.settings.save_dir or ""), seed)
            for label, config in self.parts.items()
            for seed in config.settings.all_seeds
        }

    def restarted(self, **changes: Any) -> Self:
        """Returns the job for another attempt, with `changes` to its settings."""
        parts = {
            label: config._replace(settings=dataclasses.replace(config.settings, **changes))
            for label, config in self.parts.items()
        }
        return dataclasses.replace(self, parts=parts, checked_runs={})


class Ended(NamedTuple):
    """How a job ended. With the defaults, it ended well."""

    error: str | None = None
    is_users_mistake: bool = True
    stop_signal: int | None = None  # which made the job save and stop
    simulator_trouble: str | None = None  # what happened, if a simulator took the worker down
    # "free" if the job was cut short through no fault of its own, and "never" if that was meant.
    next_try: Literal["counted", "free", "never"] = "counted"

    @property
    def reason(self) -> str:
        """Why the job did not finish."""
        return self.error or f"It was stopped by signal {self.stop_signal}."
