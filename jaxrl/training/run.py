"""One seed with one set of hyperparameters, as a job receives it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from jaxrl.agents import Agent
from jaxrl.callbacks.events import Note
from jaxrl.callbacks.makers import Maker
from jaxrl.envs import EnvMaker
from jaxrl.plasticity.plans import Plan
from jaxrl.storage.checkpoints import Checkpoint
from jaxrl.storage.run_files import RunFiles
from jaxrl.training.starts import Fresh, Resume, Start


@dataclasses.dataclass
class Run:
    """Everything in which the runs of one stack may differ."""

    seed: int
    agent: Agent
    files: RunFiles
    checkpoint: Checkpoint | None  # the newest, or None until the run has started
    make_env: EnvMaker | None
    plan: Plan = dataclasses.field(default_factory=Plan)
    label: str = ""  # tells the run from those of other folders that have the same seed
    first_start: Start = dataclasses.field(default_factory=Fresh)  # if it has no checkpoint
    callbacks: Mapping[str, Maker] = dataclasses.field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"Seed {self.seed} of {self.label}" if self.label else f"Seed {self.seed}"

    @property
    def folder(self) -> Path:
        return self.files.save_dir

    @property
    def start(self) -> Start:
        if self.checkpoint is None:
            return self.first_start
        return Resume(self.checkpoint, self.files.checkpoints)

    @property
    def saved_step(self) -> int:
        """The step from which the run would go on if it were started now."""
        return self.start.position().step

    def is_saved_at(self, step: int) -> bool:
        """Returns whether the newest checkpoint is at `step`, with nothing left to log."""
        checkpoint = self.checkpoint
        return checkpoint is not None and checkpoint.step == checkpoint.logged_step == step

    def note(self, step: int, text: str) -> Note:
        """Returns a message about this run as an event."""
        return Note(text, self.seed, step, self.label, self.folder)
