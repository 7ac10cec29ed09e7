"""`Settings`, which holds every flag of training, and what follows from them.

The flags that watch, save and place a run are declared here, each with its default, its range and
its help text. The others are in the files beside this one whose names end in _flags.py.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from jaxrl.config.branch_flags import BranchFlags
from jaxrl.config.changed_defaults import first_defaults
from jaxrl.config.flag_types import COLUMNS_HELP as COLUMNS_HELP
from jaxrl.config.flag_types import Columns as Columns
from jaxrl.config.flag_types import Mode, flag
from jaxrl.config.flag_types import Scores as Scores
from jaxrl.config.flag_types import Seed as Seed
from jaxrl.config.flag_types import Seeds as Seeds
from jaxrl.config.flag_types import Steps as Steps
from jaxrl.config.learning_flags import LearningFlags
from jaxrl.config.pixel_flags import PixelFlags
from jaxrl.config.sequence_flags import SequenceFlags
from jaxrl.config.source_flags import DEFAULT_ENV as DEFAULT_ENV
from jaxrl.config.source_flags import SourceFlags
from jaxrl.fields import Count, CountOrZero, Kwargs, NonNegative, checked

DORMANT_THRESHOLD = 0.025


@dataclasses.dataclass(frozen=True)
class Settings(BranchFlags, LearningFlags, PixelFlags, SequenceFlags, SourceFlags):
    """The flags of training. With a `dataset` or a `family` to learn from, a step is one update.

    A default of None is filled in from the folder, or chosen for the machine.
    """

    eval_interval: CountOrZero = flag(5000, "steps between evaluations; 0 for none")
    eval_episodes: Count = flag(10, "episodes per evaluation")
    eval_env_kwargs: Kwargs | None = flag(
        None, "changes to env_kwargs that apply only to evaluation", only="online"
    )
    log_interval: CountOrZero = flag(1000, "steps between rows of training metrics; 0 for none")
    diagnostics_interval: CountOrZero = flag(
        10_000, "steps between diagnostics of each layer's plasticity; 0 for none"
    )
    diagnostics_samples: Count = flag(
        512, "transitions that diagnostics are measured on. No measured rank can exceed it"
    )
    dormant_threshold: NonNegative = flag(
        DORMANT_THRESHOLD,
        "a unit counts as dormant if its mean activation is at most this share of its layer's mean",
    )
    callbacks: Kwargs | None = flag(
        None,
        "your own classes or functions that see each event of a run and may stop it, by name, "
        "as in \"{'stop': {'kind': 'module:Class'}}\"; see docs/extending.md",
    )
    tqdm: bool = flag(True, "show a progress bar")
    tensorboard: bool = flag(
        False, "also write the metrics for TensorBoard, to seed_<seed>/tensorboard/"
    )
    wandb: bool = flag(False, "also send the metrics to Weights & Biases")
    wandb_project: str = flag("parallel_seeds", "the Weights & Biases project, with --wandb")
    exp: str = flag("", "a description of the experiment. It is recorded, and changes nothing")

    save_dir: str | None = flag(
        None, "the result folder. By default, runs/<algo>_<environment or dataset>"
    )
    algo_label: str | None = flag(
        None,
        "a name that replaces <algo> in the default save_dir, so that variants of one algorithm "
        "get folders of their own",
    )
    checkpoint_freq: CountOrZero = flag(
        100_000, "steps between checkpoints; 0 saves only at the start and the end"
    )
    keep_interval: CountOrZero = flag(
        0, "steps between checkpoints that are never deleted; 0 for none"
    )
    start_from_scratch: bool = flag(False, "move the folder's results to previous/ and begin again")
    retry_failed: bool = flag(False, "continue failed seeds from their last checkpoint")

    workers: CountOrZero | None = flag(
        None,
        "how many processes train. By default, one per core or GPU; 0 trains in this process, "
        "for a debugger",
    )
    threads: Count | None = flag(None, "CPU threads per worker; 1 by default", fixed=True)
    vmap_width: Count | None = flag(
        None,
        "how many runs one compiled call trains together. A seed's exact results depend on it, "
        "so a folder keeps it. By default it is chosen for the machine",
        fixed=True,
    )
    precision: Literal["float32", "bfloat16"] = flag(
        "float32", "float32, or bfloat16 to round the operands of matrix products", fixed=True
    )
    env_workers: CountOrZero | None = flag(
        None,
        "simulator processes per worker. By default, none on a CPU and the spare cores on a GPU",
    )
    env_timeout: NonNegative = flag(
        300.0, "seconds after which one call to a simulator counts as hung; 0 for never"
    )
    overlap: bool | None = flag(
        None,
        "make each step's updates while its simulators run. On by default on a GPU",
        fixed=True,
        only="online",
    )
    background_eval: bool | None = flag(
        None, "evaluate while training goes on. On by default on a GPU"
    )

    @property
    def mode(self) -> Mode:
        return mode_of(vars(self))

    @property
    def epoch_updates(self) -> int:
        return self.updates_per_epoch or self.steps_per_epoch * self.updates_per_step

    @property
    def most_updates(self) -> int:
        """An upper bound on the updates that a run makes."""
        return self.priming_updates + self.max_steps // self.steps_per_epoch * self.epoch_updates

    @property
    def all_seeds(self) -> tuple[int, ...]:
        return self.seeds or tuple(range(self.seed, self.seed + self.num_seeds))

    @property
    def first_update_step(self) -> int:
        """The step that the first update may follow. Steps count from 1."""
        return max(self.start_training, 1) if self.mode == "online" else 1

    @property
    def buffer_capacity(self) -> int:
        """The buffer's rows: those that the run can fill, but 256 for all the shortest runs."""
        rows = min(self.replay_buffer_size, max(self.max_steps * self.num_envs, 256))
        return rows if self.mode == "online" else 0

    def fixed_names(self) -> list[str]:
        """Returns the names of the settings that training's outcome depends on."""
        names = [field.name for field in fields_for(self.mode) if field.metadata["fixed"]]
        return [*names, "reset_interval", "eval_interval"] if self.resets else names


def mode_of(values: Mapping[str, Any]) -> Mode:
    if values.get("family") is not None:
        return "regression"
    return "online" if values.get("dataset") is None else "offline"


def fields_for(mode: Mode) -> list[dataclasses.Field[Any]]:
    """Returns the settings that have a meaning in this kind of training."""
    return [x for x in dataclasses.fields(Settings) if mode in (x.metadata["only"] or [mode])]


def stored_settings(stored: Mapping[str, Any]) -> Settings:
    """Checks the settings of a config.json, and ignores those that a later release has added."""
    known = {name: x for name, x in stored.items() if name in Settings.__dataclass_fields__}
    return checked(Settings, first_defaults(Settings) | known, "setting")
