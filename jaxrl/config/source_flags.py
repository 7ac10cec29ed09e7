"""The flags that say what a run learns from: its environment and its data."""
# ruff: noqa: RUF009 (`flag` makes a dataclass field)

import dataclasses

from jaxrl.config.flag_types import (
    COLUMNS_HELP,
    LAYOUT_HELP,
    Columns,
    Layout,
    Mode,
    Scores,
    Seed,
    flag,
)
from jaxrl.fields import Count, Fraction, Kwargs

DEFAULT_ENV = "cheetah-run"
WITH_ENV: tuple[Mode, ...] = ("online", "offline")
_FROM_DATA: tuple[Mode, ...] = ("offline", "regression")


@dataclasses.dataclass(frozen=True)
class SourceFlags:
    """The part of `Settings` that chooses the environment and the data."""

    env_name: str | None = flag(
        None,
        "the environment: domain-task from dm_control, a Gymnasium id, gymnax/Name, "
        f"playground/Name or module:factory. Online it is {DEFAULT_ENV} by default. Offline it "
        "is used only for evaluation",
        fixed=True,
        only=WITH_ENV,
    )
    env_kwargs: Kwargs | None = flag(
        None,
        "keyword arguments for the environment, as in \"{'g': 5.0}\"",
        fixed=True,
        only=WITH_ENV,
    )
    action_repeat: Count = flag(
        1, "how many simulator steps repeat each of the agent's actions", fixed=True, only=WITH_ENV
    )
    max_episode_steps: Count | None = flag(
        None,
        "a time limit for episodes, in simulator steps. The environment's own limit still applies",
        fixed=True,
        only=WITH_ENV,
    )

    dataset: str | None = flag(
        None,
        "the data to learn from: an HDF5, npz or CSV file, a folder of npz episodes, or a "
        "Minari id or folder",
        only="offline",
    )
    columns: Columns | None = flag(None, COLUMNS_HELP, only=WITH_ENV)
    layout: Layout = flag("detect", LAYOUT_HELP, fixed=True, only=WITH_ENV)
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
        only=WITH_ENV,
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
        only=WITH_ENV,
    )
