"""The flags that say how a run learns: its seeds, its updates, its replay and its resets."""
# ruff: noqa: RUF009 (`flag` makes a dataclass field)

import dataclasses
from typing import Annotated, Literal

from jaxrl.config.flag_types import MAX_COUNTER, Seed, SeedCount, Seeds, Steps, flag
from jaxrl.config.source_flags import WITH_ENV
from jaxrl.fields import Choice, Count, Fraction, Kwargs, such_that

_Horizon = Annotated[int, such_that(lambda n: abs(n) <= MAX_COUNTER, f"within ±{MAX_COUNTER}")]
_Floor = Annotated[float, such_that(lambda x: 0 < x < 1, "above 0 and below 1")]


@dataclasses.dataclass(frozen=True)
class LearningFlags:
    """The part of `Settings` that chooses the seeds, and when and on what they are updated."""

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
        1, "how many steps of rewards each critic target sums", fixed=True, only=WITH_ENV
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
    prefill_share: Fraction | None = flag(
        None,
        "the share of every batch that comes from --prefill, such as 0.5. By default, its rows "
        "are pooled with the buffer's",
        fixed=True,
        only="online",
    )
    age_horizon: _Horizon = flag(
        0,
        "draw recent transitions more often: a transition's weight falls by 1 over this many "
        "steps, down to age_floor. A negative number favours old ones, and 0 draws evenly",
        fixed=True,
        only="online",
    )
    age_floor: _Floor = flag(
        0.1, "the lowest weight of a transition, with --age_horizon", fixed=True, only="online"
    )
    hindsight: Literal["future", "final"] | None = flag(
        None,
        "in a goal environment, give drawn transitions a goal that their episode achieved: at any "
        "later step (future) or at its end (final); see docs/replay.md",
        fixed=True,
        only=WITH_ENV,
    )
    hindsight_share: Fraction = flag(
        0.8, "each transition's chance of a new goal, with --hindsight", fixed=True, only=WITH_ENV
    )
    goal_ends_episode: bool | None = flag(
        None,
        "whether reaching the goal ends an episode, with --hindsight. By default it is found out",
        fixed=True,
        only=WITH_ENV,
    )
    goal_outcome: str | None = flag(
        None,
        "module:function, in JAX, from an achieved and a desired goal to the reward and whether "
        "the episode ends. --hindsight needs it if the reward is no simple one of their distance",
        fixed=True,
        only=WITH_ENV,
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
