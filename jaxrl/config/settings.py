"""Every flag of training, with its default, its range and its help text."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from jaxrl.fields import (
    Choice,
    Count,
    CountOrZero,
    Finite,
    Fraction,
    Kwargs,
    NonNegative,
    checked,
    such_that,
)
from jaxrl.streams import MAX_SEED

T = TypeVar("T")

DEFAULT_ENV = "cheetah-run"
DORMANT_THRESHOLD = 0.025
MOST_SEEDS = 100_000
MAX_COUNTER = 2**31 - 2  # steps and updates are counted in int32 on the device
Seed = Annotated[int, such_that(lambda n: 0 <= n <= MAX_SEED, f"between 0 and {MAX_SEED}")]
Seeds = Annotated[
    tuple[Seed, ...],
    such_that(lambda seeds: 0 < len(seeds) == len(set(seeds)), "one or more different seeds"),
]
SeedCount = Annotated[Count, such_that(lambda n: n <= MOST_SEEDS, f"at most {MOST_SEEDS}")]
Steps = Annotated[CountOrZero, such_that(lambda n: n <= MAX_COUNTER, f"at most {MAX_COUNTER}")]
Scores = Annotated[
    tuple[Finite, Finite], such_that(lambda pair: pair[0] < pair[1], "a low and a high return")
]
Columns = dict[str, str | tuple[str, ...]]
COLUMNS_HELP = (
    "a dataset's own names for its columns, as in "
    "\"{'observations': ['level', 'goal'], 'actions': 'pump'}\""
)
Mode = Literal["online", "offline", "regression"]
_WITH_ENV: tuple[Mode, ...] = ("online", "offline")
_FROM_DATA: tuple[Mode, ...] = ("offline", "regression")


def flag(default: T, help: str, *, fixed: bool = False, only: Mode | tuple[Mode, ...] = ()) -> T:
    """Declares a setting. A `fixed` one shapes training, so a result folder never changes it."""
    metadata = {"help": help, "fixed": fixed, "only": (only,) if isinstance(only, str) else only}
    field: Any = dataclasses.field(default=default, metadata=metadata)
    return field


@dataclasses.dataclass(frozen=True)
class Settings:
    """With a `dataset` or a `family` to learn from, a step is one update.

    A default of None is filled in from the folder, or chosen for the machine.
    """

    env_name: str | None = flag(
        None,
        "domain-task, a Gymnasium id, gymnax/Name, playground/Name or module:factory; "
        f"online, {DEFAULT_ENV} by default; offline, only for evaluation",
        fixed=True,
        only=_WITH_ENV,
    )
    env_kwargs: Kwargs | None = flag(
        None, "arguments for the environment, as in \"{'g': 5.0}\"", fixed=True, only=_WITH_ENV
    )
    action_repeat: Count = flag(1, "simulator steps per agent step", fixed=True, only=_WITH_ENV)
    max_episode_steps: Count | None = flag(
        None,
        "a time limit in simulator steps, beside the environment's own",
        fixed=True,
        only=_WITH_ENV,
    )

    dataset: str | None = flag(
        None, "an HDF5, npz or CSV file, or a Minari id or folder", only="offline"
    )
    columns: Columns | None = flag(None, COLUMNS_HELP, only=_WITH_ENV)
    validation_fraction: Fraction | None = flag(
        None,
        "the share of episodes held out: 0.1 if there is no env_name or validation_dataset, and "
        "else 0. In a regression, the share of tasks: 0.15",
        only=_FROM_DATA,
    )
    validation_dataset: str | None = flag(
        None, "held-out data in a file of its own", only="offline"
    )
    normalize_observations: bool = flag(
        True, "by the training data's mean and deviation", fixed=True, only=_FROM_DATA
    )
    family: str | None = flag(
        None, "the folder that `jaxrl record` made from a study of experts", only="regression"
    )
    inputs: tuple[str, ...] | None = flag(
        None,
        "the task parameters to learn from: rew, dyn, rew_dyn, or their names; "
        "by default all that vary",
        fixed=True,
        only="regression",
    )
    test_fraction: Fraction = flag(
        0.15, "the share of tasks for tests", fixed=True, only="regression"
    )
    validation_interval: Count = flag(
        500,
        "steps between the chances of a model to be kept as the best",
        fixed=True,
        only="regression",
    )
    init_from: str | None = flag(
        None, "a result folder whose networks each seed starts from", only="online"
    )
    prefill: str | None = flag(None, "a dataset that every buffer starts with", only="online")
    n_trajectories: Count | None = flag(
        None, "use this many of the dataset's episodes, drawn at random", fixed=True, only=_WITH_ENV
    )
    data_seed: Seed = flag(0, "draws the data to use and to hold out, for all runs", fixed=True)
    reference_scores: Scores | None = flag(
        None,
        "the returns that score 0 and 100, as in =-280,12135; by default the dataset's",
        only=_WITH_ENV,
    )

    seed: Seed = flag(42, "the first seed")
    num_seeds: SeedCount = flag(5, "how many consecutive seeds to train")
    seeds: Seeds | None = flag(None, "the seeds, as in 3,7,11, instead of --seed and --num_seeds")

    max_steps: Steps = flag(1_000_000, "steps per seed: the agent's online, and updates offline")
    start_training: Steps = flag(
        10_000,
        "the step of the first update; actions before it are random",
        fixed=True,
        only="online",
    )
    updates_per_step: Count = flag(1, "the replay ratio", fixed=True, only="online")
    steps_per_epoch: Count = flag(
        1, "collect this many steps, and only then update", fixed=True, only="online"
    )
    updates_per_epoch: Count | None = flag(
        None, "by default steps_per_epoch × updates_per_step", fixed=True, only="online"
    )
    num_envs: Count = flag(
        1, "environments per seed, which all take part in each step", fixed=True, only="online"
    )
    batch_size: Count = flag(256, "transitions per update", fixed=True)
    replay_buffer_size: Count = flag(
        1_000_000, "transitions kept per seed", fixed=True, only="online"
    )
    n_step: Count = flag(1, "steps of rewards in each target", fixed=True, only=_WITH_ENV)
    prioritized: bool = flag(
        False, "draw transitions by their TD errors", fixed=True, only="online"
    )
    priority_exponent: Fraction = flag(0.6, "on those errors", fixed=True, only="online")
    importance_exponent: Fraction = flag(
        0.4, "the first exponent of the weights that undo the bias", fixed=True, only="online"
    )
    importance_updates: Count = flag(
        1_000_000, "updates until that has risen to 1", fixed=True, only="online"
    )
    sampler: Choice | None = flag(
        None,
        "your own way to draw batches from the buffer: module:Class, or a dict with that as its "
        "kind and its options; see docs/extending.md",
        fixed=True,
        only="online",
    )
    priming_updates: Steps = flag(
        0, "further updates at the step of the first, on the data so far", fixed=True, only="online"
    )
    interventions: Kwargs | None = flag(
        None,
        "by name, as in \"{'redo': {'every_steps': 1000}}\"; see docs/plasticity.md",
        fixed=True,
    )
    resets: bool = flag(False, "periodically reset all networks, and keep the buffer", fixed=True)
    reset_interval: Count = flag(
        2_560_000, "reset at the first evaluation after more than this many updates"
    )

    eval_interval: CountOrZero = flag(5000, "steps between evaluations; 0 for none")
    eval_episodes: Count = flag(10, "episodes per evaluation")
    eval_env_kwargs: Kwargs | None = flag(
        None, "changes to env_kwargs for evaluation alone", only="online"
    )
    log_interval: CountOrZero = flag(1000, "steps between rows of training metrics; 0 for none")
    diagnostics_interval: CountOrZero = flag(
        10_000, "steps between diagnostics of each layer's plasticity; 0 for none"
    )
    diagnostics_samples: Count = flag(512, "transitions for those, which bound any rank")
    dormant_threshold: NonNegative = flag(
        DORMANT_THRESHOLD, "the share of its layer's mean activation up to which a unit is dormant"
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
    wandb: bool = flag(False, "mirror the metrics to Weights & Biases")
    wandb_project: str = flag("parallel_seeds", "the wandb project")
    exp: str = flag("", "a description of the experiment, which is only recorded")

    save_dir: str | None = flag(None, "the result folder; by default runs/<algo>_<env or data>")
    algo_label: str | None = flag(None, "stands for <algo> there, so that recipes lie apart")
    checkpoint_freq: CountOrZero = flag(100_000, "steps between checkpoints; 0 for only the last")
    keep_interval: CountOrZero = flag(0, "steps between checkpoints that are never deleted")
    start_from_scratch: bool = flag(False, "move the folder's results aside and begin again")
    retry_failed: bool = flag(False, "continue failed seeds from their last checkpoint")

    workers: CountOrZero | None = flag(
        None, "training processes, one per core or GPU by default; 0 trains in this process"
    )
    threads: Count | None = flag(None, "CPU threads per worker; 1 by default", fixed=True)
    vmap_width: Count | None = flag(None, "runs in each vmapped stack", fixed=True)
    precision: Literal["float32", "bfloat16"] = flag(
        "float32", "float32, or bfloat16 for the operands of matmuls", fixed=True
    )
    env_workers: CountOrZero | None = flag(
        None, "simulator processes per worker; by default 0 on a CPU, the spare cores on a GPU"
    )
    env_timeout: NonNegative = flag(
        300.0, "seconds after which one call to a simulator counts as hung; 0 for never"
    )
    overlap: bool | None = flag(
        None, "update while the simulators step; on by default on a GPU", fixed=True, only="online"
    )
    background_eval: bool | None = flag(
        None, "evaluate while training goes on; on by default on a GPU"
    )

    @property
    def mode(self) -> Mode:
        return mode_of(vars(self))

    @property
    def epoch_updates(self) -> int:
        return self.updates_per_epoch or self.steps_per_epoch * self.updates_per_step

    @property
    def most_updates(self) -> int:
        """No fewer than a run makes."""
        return self.priming_updates + self.max_steps // self.steps_per_epoch * self.epoch_updates

    @property
    def all_seeds(self) -> tuple[int, ...]:
        return self.seeds or tuple(range(self.seed, self.seed + self.num_seeds))

    @property
    def first_update_step(self) -> int:
        """Steps count from 1."""
        return max(self.start_training, 1) if self.mode == "online" else 1

    @property
    def buffer_capacity(self) -> int:
        """No more rows than the run can fill, except that the shortest runs share a compilation."""
        rows = min(self.replay_buffer_size, max(self.max_steps * self.num_envs, 256))
        return rows if self.mode == "online" else 0

    def fixed_names(self) -> list[str]:
        """The settings that training's outcome depends on."""
        names = [field.name for field in fields_for(self.mode) if field.metadata["fixed"]]
        return [*names, "reset_interval", "eval_interval"] if self.resets else names


def mode_of(values: Mapping[str, Any]) -> Mode:
    if values.get("family") is not None:
        return "regression"
    return "online" if values.get("dataset") is None else "offline"


def fields_for(mode: Mode) -> list[dataclasses.Field[Any]]:
    """The settings that have a meaning in this kind of training."""
    return [x for x in dataclasses.fields(Settings) if mode in (x.metadata["only"] or [mode])]


def stored_settings(stored: Mapping[str, Any]) -> Settings:
    """From config.json, checked as flags are. A later release may have written further ones."""
    known = {name: x for name, x in stored.items() if name in Settings.__dataclass_fields__}
    return checked(Settings, known, "setting")
