"""One seed with one set of hyperparameters, as a job receives it."""

import dataclasses

from jaxrl.agents import Agent
from jaxrl.envs import EnvMaker
from jaxrl.plasticity.plans import Plan
from jaxrl.storage.checkpoints import Checkpoint
from jaxrl.storage.run_files import RunFiles


@dataclasses.dataclass
class Run:
    seed: int
    agent: Agent
    files: RunFiles
    checkpoint: Checkpoint | None  # the newest; None until the run has started
    make_env: EnvMaker | None  # the runs of a stack may have different task parameters
    plan: Plan = dataclasses.field(default_factory=Plan)
    label: str = ""  # tells it from the runs of other folders that have its seed
    origin: Checkpoint | None = None  # another run's, whose networks it starts from

    @property
    def name(self) -> str:
        return f"Seed {self.seed}" + f" of {self.label}" * bool(self.label)

    @property
    def saved_step(self) -> int:
        return self.checkpoint.step if self.checkpoint else 0

    def is_saved_at(self, step: int) -> bool:
        """Whether the newest checkpoint is at `step`, with nothing left to log."""
        checkpoint = self.checkpoint
        return checkpoint is not None and checkpoint.step == checkpoint.logged_step == step
