"""Every flag of training, with its default, its range and its help text."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from jaxrl.config.changed_defaults import first_defaults
from jaxrl.config.flag_types import (
    COLUMNS_HELP,
    LAYOUT_HELP,
    Columns,
    Layout,
    Mode,
    Scores,
    Seed,
    SeedCount,
    Seeds,
    Steps,
    flag,
)
from jaxrl.fields import Choice, Count, CountOrZero, Fraction, Kwargs, NonNegative, checked

DEFAULT_ENV = "cheetah-run"
DORMANT_THRESHOLD = 0.025
_WITH_ENV: tuple[Mode, ...] = ("online", "offline")
_FROM_DATA: tuple[Mode, ...] = ("offline", "regression")


@dataclasses.dataclass(frozen=True)
class Settings:
    """The flags of training. With a `dataset` or a `family` to learn from, a step is one update.

    A default of None is filled in from the folder, or chosen for the machine.
    """

    env_name: str | None = flag(
        None,
        "the environment: domain-task from dm_control, a Gymnasium id, gymnax/Name, "
        f"playground/Name or module:factory. Online it is {DEFAULT_ENV} by default. Offline it "
        "is used only for evaluation",
        fixed=True,
        only=_WITH_ENV,
    )
    env_kwargs: Kwargs | None = flag(
        None,
        "keyword arguments for the environment, as in \"{'g': 5.0}\"",
        fixed=True,
        only=_WITH_ENV,
    )
    action_repeat: Count = flag(
        1, "how many simulator steps repeat each of the agent's actions", fixed=True, only=_WITH_ENV
    )
    max_episode_steps: Count | None = flag(
        None,
        "a time limit for episodes, in simulator steps. The environment's own limit still applies",
        fixed=True,
        only=_WITH_ENV,
    )

    dataset: str | None = flag(
        None,
        "the data to learn from: an HDF5, npz or CSV file, a folder of npz episodes, or a "
        "Minari id or folder",
        only="offline",
    )
    columns: Columns | None = flag(None, COLUMNS_HELP, only=_WITH_ENV)
    layout: Layout = flag("detect", LAYOUT_HELP, fixed=True, only=_WITH_ENV)
    dataset_env: bool = flag(
        True,
        "if env_name is a Minari dataset's evaluation environment, make it with the arguments and "
        "the time limit that the dataset stores",
        fixed=True,
        only="offline",
    )
    validation_fraction: Fraction | None = flag(
        None,
        "the share of episodes to hold out for validation. By default it is 0.1, or 0 with an "
        "env_name or a validation_dataset. In a regression it is a share of the tasks, 0.15 by "
        "default",
        only=_FROM_DATA,
    )
    validation_dataset: str | None = flag(
        None, "a separate dataset to validate on, instead of held-out episodes", only="offline"
    )
    normalize_observations: bool = flag(
        True,
        "standardise observations with the training data's mean and deviation",
        fixed=True,
        only=_FROM_DATA,
    )
    family: str | None = flag(
        None, "the folder that `jaxrl record` made from a study of experts", only="regression"
    )
    inputs: tuple[str, ...] | None = flag(
        None,
        "the task parameters to learn from: rew, dyn, rew_dyn, or a list of their names. By "
        "default, all that vary",
        fixed=True,
        only="regression",
    )
    test_fraction: Fraction = flag(
        0.15, "the share of tasks to hold out for testing", fixed=True, only="regression"
    )
    validation_interval: Count = flag(
        500,
        "steps between the validations that decide which model is kept as the best",
        fixed=True,
        only="regression",
    )
    init_from: str | None = flag(
        None,
        "a result folder to start from. Each seed takes the networks of the same seed there",
        only="online",
    )
    prefill: str | None = flag(
        None, "a dataset to draw batches from, together with the replay buffer", only="online"
    )
    n_trajectories: Count | None = flag(
        None,
        "use only this many of the dataset's episodes, drawn at random",
        fixed=True,
        only=_WITH_ENV,
    )
    data_seed: Seed = flag(
        0,
        "the seed that chooses which data to use and which to hold out. All runs share it",
        fixed=True,
    )
    reference_scores: Scores | None = flag(
        None,
        "the two returns whose normalised scores are 0 and 100, as in -280,12135. By default, "
        "the dataset's own",
        only=_WITH_ENV,
    )

    seed: Seed = flag(42, "the first seed")
    num_seeds: SeedCount = flag(5, "how many consecutive seeds to train")
    seeds: Seeds | None = flag(
        None, "a list of seeds, as in 3,7,11, instead of --seed and --num_seeds"
    )

    max_steps: Steps = flag(
        1_000_000,
        "how long each seed trains: agent steps online, and updates offline. Raise it to "
        "continue a finished run",
    )
    start_training: Steps = flag(
        10_000,
        "the step of the first update. Actions before it are random",
        fixed=True,
        only="online",
    )
    updates_per_step: Count = flag(
        1,
        "updates after each step, which is the replay ratio. A fraction such as 0.25 or 1/3 sets "
        "steps_per_epoch and updates_per_epoch",
        fixed=True,
        only="online",
    )
    steps_per_epoch: Count = flag(
        1, "steps to collect before each round of updates", fixed=True, only="online"
    )
    updates_per_epoch: Count | None = flag(
        None,
        "updates in each round. By default, steps_per_epoch × updates_per_step",
        fixed=True,
        only="online",
    )
    num_envs: Count = flag(
        1,
        "environments per seed. Each step adds one transition from each of them",
        fixed=True,
        only="online",
    )
    batch_size: Count = flag(256, "transitions in each update's batch", fixed=True)
    replay_buffer_size: Count = flag(
        1_000_000,
        "the most transitions that each seed's replay buffer keeps",
        fixed=True,
        only="online",
    )
    n_step: Count = flag(
        1, "how many steps of rewards each critic target sums", fixed=True, only=_WITH_ENV
    )
    prioritized: bool = flag(
        False,
        "use prioritized replay, which draws transitions by their TD errors",
        fixed=True,
        only="online",
    )
    priority_exponent: Fraction = flag(
        0.6,
        "the exponent (alpha) that turns TD errors into priorities, with --prioritized",
        fixed=True,
        only="online",
    )
    importance_exponent: Fraction = flag(
        0.4,
        "the starting exponent (beta) of the importance weights, with --prioritized",
        fixed=True,
        only="online",
    )
    importance_updates: Count = flag(
        1_000_000, "updates over which importance_exponent rises to 1", fixed=True, only="online"
    )
    sampler: Choice | None = flag(
        None,
        "your own way to draw batches from the buffer: module:Class, or a dict with that as its "
        "kind and its options; see docs/extending.md",
        fixed=True,
        only="online",
    )
    priming_updates: Steps = flag(
        0,
        "extra updates to make when training starts, on the data collected so far",
        fixed=True,
        only="online",
    )
    interventions: Kwargs | None = flag(
        None,
        "resets and other changes to the networks, by name, as in "
        "\"{'redo': {'every_steps': 1000}}\"; see docs/plasticity.md",
        fixed=True,
    )
    resets: bool = flag(
        False,
        "reset all networks every reset_interval updates, and keep the replay buffer",
        fixed=True,
    )
    reset_interval: Count = flag(
        2_560_000,
        "updates between the resets of --resets. A reset waits for the first evaluation after "
        "more than this many",
    )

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
