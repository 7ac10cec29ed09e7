"""The flags of the commands other than training, with their defaults, ranges and help texts."""

import dataclasses
from typing import Annotated, Literal

from jaxrl.config.settings import COLUMNS_HELP, Columns, Scores, Seed, Seeds, Steps, flag
from jaxrl.fields import Count, CountOrZero, Finite, Fraction, Kwargs, NonNegative, such_that

Criterion = Literal["total", "action", "value", "td"]
Normalize = Annotated[
    str | Scores,
    such_that(
        lambda how: how in ("reference", "observed") or not isinstance(how, str),
        "reference, observed, or a low and a high score",
    ),
]


@dataclasses.dataclass(frozen=True)
class EnvFlags:
    env_name: str | None = flag(None, "the environment; by default the run's")
    env_kwargs: Kwargs | None = flag(None, "arguments for the environment, over the run's own")
    action_repeat: Count | None = flag(None, "simulator steps per agent step")
    max_episode_steps: Count | None = flag(None, "a time limit in simulator steps")


@dataclasses.dataclass(frozen=True)
class EvaluateSettings(EnvFlags):
    seeds: Seeds | None = flag(None, "the folder's seeds to use; by default all that did not fail")
    step: Steps | None = flag(None, "the step of a kept checkpoint; by default the newest")
    episodes: Count = flag(10, "episodes for each policy")
    episode_seed: Seed = flag(0, "seeds the episodes, which are the same for every policy")
    video: str | None = flag(None, "film each policy's first episode into this .gif or .mp4 file")


@dataclasses.dataclass(frozen=True)
class InspectSettings(EnvFlags):
    env_name: str | None = flag(None, "the environment whose spaces and time limit apply")
    columns: Columns | None = flag(None, COLUMNS_HELP)


@dataclasses.dataclass(frozen=True)
class ExportSettings:
    seed: Seed | None = flag(None, "whose policy; needed if the folder has several")
    step: Steps | None = flag(None, "the step of a kept checkpoint; by default the newest")
    best: Criterion | None = flag(None, "of a regressor: the model that was best by this loss")
    out: str | None = flag(None, "the new file; by default policy_<seed>.safetensors")


@dataclasses.dataclass(frozen=True)
class RecordSettings(EnvFlags):
    run: str | None = flag(None, "the result folder to record from, or a study of experts")
    seeds: Seeds | None = flag(None, "the run's seeds to use; by default all that did not fail")
    steps: tuple[Steps, ...] | None = flag(
        None, "the steps of kept checkpoints, as in 25000,50000; by default the newest"
    )
    replay: bool = flag(False, "write out the replay buffers, and play nothing")

    episodes: Count = flag(
        100, "episodes in all, which the policies play in turn; of a study, each task's"
    )
    explore: bool = flag(False, "act as in training, and not deterministically")
    noise: NonNegative = flag(0.0, "the deviation of Gaussian noise on actions in [-1, 1]")
    epsilon: Fraction = flag(0.0, "the share of uniformly random actions")
    episode_seed: Seed = flag(0, "seeds the episodes and the noise")


@dataclasses.dataclass(frozen=True)
class CompareSettings:
    best: Criterion | None = flag(
        "total",
        "the validation loss whose best model plays: total, action, value or td; None for the last",
    )
    test_episodes: Count = flag(10, "episodes of each policy on each test task")
    shots: CountOrZero = flag(10, "the expert's transitions that MAML also gets to adapt to")


@dataclasses.dataclass(frozen=True)
class ReportSettings:
    step: CountOrZero | None = flag(None, "the step to score; by default the latest that most have")
    metric: str = flag("return", "what is scored; without an environment, validation_action_error")
    minimize: bool | None = flag(
        None, "whether less of it is better; so it is of losses and errors"
    )
    normalize: Normalize | None = flag(
        None, "LOW,HIGH; reference, for the dataset's; or observed, for each task's range"
    )
    optimum: Finite | None = flag(None, "for the optimality gap; 1 if scores are normalised")
    curves: tuple[str, ...] = flag((), "further metrics to plot, as in critic_loss,entropy")
    against: Literal["steps", "time"] = flag("steps", "the curves' axis: steps, or wall time")
    smooth: Count = flag(1, "average each run's curve over this many points, for plotting only")
    names: tuple[str, ...] = flag((), "other names for the methods, in order, as in SAC,TD3")
    eop: bool = flag(False, "treat all methods as one search, for Expected Online Performance")


@dataclasses.dataclass(frozen=True)
class StudySettings:
    draws: Count | None = flag(None, "draws of the random sweeps, in each cell of the grids")
    search_seed: Seed = flag(0, "seeds those draws")
    dry_run: bool = flag(False, "print the jobs, their runs and their memory, and train nothing")
    executor: Literal["local", "slurm", "dask"] = flag("local", "local, slurm or dask")
    jobs: Count | None = flag(
        None, "the most jobs at once; locally, one per core or GPU by default"
    )
    retries: CountOrZero = flag(2, "how often a job that failed is started again")
    scheduler: str | None = flag(None, "a Dask scheduler's address, as in tcp://head-node:8786")
    slurm: Kwargs | None = flag(
        None, "submitit's Slurm parameters, as in \"{'partition': 'long', 'time': 600}\""
    )
