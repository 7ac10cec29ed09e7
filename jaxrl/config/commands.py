"""The flags of the commands other than training, with their defaults, ranges and help texts."""

import dataclasses
from collections.abc import Collection
from typing import Annotated, Literal

from jaxrl.config.flag_types import LAYOUT_HELP, Camera, Layout
from jaxrl.config.settings import COLUMNS_HELP, Columns, Scores, Seed, Seeds, Steps, flag
from jaxrl.errors import UserError
from jaxrl.fields import (
    Count,
    CountOrZero,
    Finite,
    Fraction,
    Kwargs,
    NonNegative,
    Positive,
    such_that,
)

Criterion = Literal["total", "action", "value", "td"]
Normalize = Annotated[
    str | Scores,
    such_that(
        lambda how: how in ("reference", "observed", "human") or not isinstance(how, str),
        "reference, observed, human, or a low and a high score",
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
class ImageFlags:
    """The flags that show an environment as images, where no trained run has settled that."""

    pixels: bool = flag(False, "see the environment as images, as training does with --pixels")
    image_size: Count | None = flag(
        None, "the side of the square images; by default 84, or that of the environment's own"
    )
    grayscale: bool = flag(False, "make the environment's images grey")
    camera: Camera | None = flag(
        None, "the number or the name of the camera; by default the task's usual one"
    )
    frame_stack: Count = flag(3, "how many of the latest images an observation has")
    proprioception: bool = flag(
        False, "put the environment's own observation beside the rendered images"
    )


def require_pixels_for(given: Collection[str], settings: ImageFlags) -> None:
    """Raises `UserError` if one of the `given` flags is about images, and `--pixels` is off."""
    idle = [x.name for x in dataclasses.fields(ImageFlags)[1:] if x.name in given]
    if idle and not settings.pixels:
        raise UserError(f"--{idle[0]} has no effect without --pixels. Add that, or leave it out.")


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
class InspectSettings(ImageFlags, EnvFlags):
    """The flags of `jaxrl inspect`."""

    env_name: str | None = flag(
        None, "check the dataset against this environment's spaces and time limit"
    )
    pixels: bool = flag(False, "check the dataset as training with --pixels would")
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
class RecordSettings(ImageFlags, EnvFlags):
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
        "task's lowest and highest logged score; or human, for Atari games, where a random player "
        "gets 0 and a human 1",
    )
    optimum: Finite | None = flag(
        None,
        "the score that the optimality gap is measured from; with --normalize it is by default 1, "
        "or 0 if lower is better",
    )
    curves: tuple[str, ...] = flag((), "further metrics to plot, as in critic_loss,entropy")
    diagnostics: tuple[str, ...] = flag(
        (),
        "the metrics to show beside the score, as in critic/dormant,entropy; by default the usual "
        "measures of plasticity, which only --out and --json show",
    )
    against: Literal["steps", "simulator", "updates", "time"] = flag(
        "steps",
        "the x axis of curves, areas and --reach: steps; simulator, which sets --axis; updates; or "
        "time, for wall-clock time",
    )
    budget: Positive | None = flag(
        None,
        "where the area under the curve and --reach end, in steps, updates or seconds as --against "
        "says. Each method is also scored there",
    )
    reach: tuple[Finite, ...] = flag(
        (), "scores, as in 500,800. The report says how many runs reach each, and how soon"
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
        "table of results. For updates or time, see --against",
    )
    tasks: tuple[str, ...] = flag(
        (), "the tasks to report, as in cheetah-run,walker-walk; or common, for those all share"
    )
    ignore: tuple[str, ...] = flag(
        (),
        "settings in which runs may differ and still count as on the same task, as in "
        "env_kwargs,dataset",
    )
    scratch: tuple[str, ...] = flag(
        (),
        "for a sequence's forward transfer, the folders or the study in which each of its tasks "
        "was trained from scratch, as in runs/stand,runs/walk",
    )
    first_and_last: Count | None = flag(
        None,
        "how many of a sequence's first tasks are compared with as many of its last; by default a "
        "quarter of them",
    )
    last_evaluations: Count = flag(
        1, "how many evaluations are averaged for the score at the end of a task in a sequence"
    )


@dataclasses.dataclass(frozen=True)
class StudySettings:
    """The flags that `jaxrl study` has beside those of training."""

    draws: Count | None = flag(
        None, "how many times to draw the random sweeps, for each combination of the grids' values"
    )
    search_seed: Seed = flag(0, "the seed from which the random sweeps are drawn")
    dry_run: bool = flag(
        False, "print the jobs, and the hours, memory and disk of the whole, and train nothing"
    )
    timed: bool | None = flag(
        None,
        "whether --dry_run times a few steps here, which the hours and the disk need. By default "
        "it does, unless the jobs go to a cluster",
    )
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
