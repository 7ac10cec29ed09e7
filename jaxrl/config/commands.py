"""The flags of the commands other than training, with their defaults, ranges and help texts."""

import dataclasses
from typing import Annotated, Literal

from jaxrl.config.flag_types import LAYOUT_HELP, Layout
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
    """The flags that choose an environment, for the commands that play or check one."""

    env_name: str | None = flag(
        None, "the environment to play in; by default the one that the run used"
    )
    env_kwargs: Kwargs | None = flag(
        None,
        "keyword arguments for the environment, as in \"{'g': 5.0}\"; they override any "
        "that the run stored",
    )
    action_repeat: Count | None = flag(None, "simulator steps per agent step")
    max_episode_steps: Count | None = flag(
        None, "a time limit for each episode, in simulator steps"
    )


@dataclasses.dataclass(frozen=True)
class EvaluateSettings(EnvFlags):
    """The flags of `jaxrl evaluate`."""

    seeds: Seeds | None = flag(
        None, "the seeds to score, as in 3,7,11; by default all that began and did not fail"
    )
    step: Steps | None = flag(None, "the step of the checkpoint to score; by default the newest")
    episodes: Count = flag(10, "how many episodes each policy plays")
    episode_seed: Seed = flag(0, "the seed of the episodes, which are the same for every policy")
    video: str | None = flag(
        None,
        "film each policy's first episode into this .gif or .mp4 file; with several policies, "
        "each file's name ends in its seed",
    )


@dataclasses.dataclass(frozen=True)
class InspectSettings(EnvFlags):
    """The flags of `jaxrl inspect`."""

    env_name: str | None = flag(
        None, "check the dataset against this environment's spaces and time limit"
    )
    columns: Columns | None = flag(None, COLUMNS_HELP)
    layout: Layout = flag("detect", LAYOUT_HELP)


@dataclasses.dataclass(frozen=True)
class ExportSettings:
    """The flags of `jaxrl export`."""

    seed: Seed | None = flag(None, "the seed to export; needed if the folder has several")
    step: Steps | None = flag(None, "the step of the checkpoint to export; by default the newest")
    best: Criterion | None = flag(
        None,
        "for a regressor, export the model that was best by this validation loss: total, action, "
        "value or td",
    )
    out: str | None = flag(None, "the file to write; by default policy_<seed>.safetensors")


@dataclasses.dataclass(frozen=True)
class RecordSettings(EnvFlags):
    """The flags of `jaxrl record`."""

    run: str | None = flag(None, "the result folder to record from, or a study of experts")
    seeds: Seeds | None = flag(
        None,
        "the seeds to record from, as in 3,7,11; by default all that began and did not fail, "
        "or of a study the first such seed",
    )
    steps: tuple[Steps, ...] | None = flag(
        None, "the steps of the checkpoints to use, as in 25000,50000; by default the newest"
    )
    replay: bool = flag(False, "write out the stored replay buffers instead of playing episodes")

    episodes: Count = flag(
        100,
        "how many episodes to record in all, with the policies taking turns; for a study, how many "
        "on each task",
    )
    explore: bool = flag(
        False, "sample actions as in training, instead of acting deterministically"
    )
    noise: NonNegative = flag(
        0.0, "the standard deviation of Gaussian noise added to actions, on a scale of [-1, 1]"
    )
    epsilon: Fraction = flag(0.0, "the probability of a uniformly random action at each step")
    episode_seed: Seed = flag(0, "the seed of the episodes and of the noise")


@dataclasses.dataclass(frozen=True)
class CompareSettings:
    """The flags of `jaxrl regress --compare`."""

    best: Criterion | None = flag(
        "total",
        "with --compare, score the model that was best by this validation loss: total, action, "
        "value or td; None scores the last model",
    )
    test_episodes: Count = flag(
        10, "with --compare, how many episodes each policy plays on each test task"
    )
    shots: CountOrZero = flag(
        10,
        "with --compare, also score MAML after it adapts to this many of the expert's transitions; "
        "0 leaves that out",
    )


@dataclasses.dataclass(frozen=True)
class ReportSettings:
    """The flags of `jaxrl report`."""

    step: CountOrZero | None = flag(
        None, "the step to score; by default the latest of the steps that the most runs have logged"
    )
    metric: str = flag(
        "return",
        "the metric to score; if no return was logged, validation_action_error takes its place",
    )
    minimize: bool | None = flag(
        None,
        "whether a lower score is better; by default true if the metric's name ends in loss or "
        "error",
    )
    normalize: Normalize | None = flag(
        None,
        "rescale the scores so that a low one is 0 and a high one is 1. Give LOW,HIGH, as in "
        "0,1000; or reference, to use the dataset's reference scores; or observed, to use each "
        "task's lowest and highest logged score",
    )
    optimum: Finite | None = flag(
        None,
        "the score that the optimality gap is measured from; with --normalize it is by default 1, "
        "or 0 if lower is better",
    )
    curves: tuple[str, ...] = flag((), "further metrics to plot, as in critic_loss,entropy")
    against: Literal["steps", "time"] = flag(
        "steps", "what the curves are plotted against: steps, or time for wall-clock time"
    )
    smooth: Count = flag(1, "average each run's curve over this many points, for plotting only")
    names: tuple[str, ...] = flag((), "the names to show for the methods, in order, as in SAC,TD3")
    eop: bool = flag(
        False,
        "report Expected Online Performance also for methods that are not draws of a random "
        "search, by treating them as one search",
    )
    axis: Literal["agent", "simulator"] | None = flag(
        None,
        "which steps --step and the curves count: agent, as jaxrl logs them, or simulator, which "
        "multiplies them by action_repeat and num_envs. By default agent, but simulator beside a "
        "table of results",
    )
    tasks: tuple[str, ...] = flag(
        (), "the tasks to report, as in cheetah-run,walker-walk; or common, for those all share"
    )
    ignore: tuple[str, ...] = flag(
        (),
        "settings in which runs may differ and still count as on the same task, as in "
        "env_kwargs,dataset",
    )


@dataclasses.dataclass(frozen=True)
class StudySettings:
    """The flags that `jaxrl study` has beside those of training."""

    draws: Count | None = flag(
        None, "how many times to draw the random sweeps, for each combination of the grids' values"
    )
    search_seed: Seed = flag(0, "the seed from which the random sweeps are drawn")
    dry_run: bool = flag(False, "print the jobs, their runs and their memory, and train nothing")
    executor: Literal["local", "slurm", "dask"] = flag(
        "local", "where the jobs run: local, slurm or dask; --slurm or --scheduler also chooses it"
    )
    jobs: Count | None = flag(
        None, "the most jobs that run at once; locally, one per core or GPU by default"
    )
    retries: CountOrZero = flag(2, "how many times a job that failed is started again")
    scheduler: str | None = flag(None, "a Dask scheduler's address, as in tcp://head-node:8786")
    slurm: Kwargs | None = flag(
        None, "submitit's Slurm parameters, as in \"{'partition': 'long', 'time': 600}\""
    )
