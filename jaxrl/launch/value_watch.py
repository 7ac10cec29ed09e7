"""Tells the user when an offline run's logged values show that its critic has failed.

A critic learns only about the data's actions, but its targets value the policy's. On narrow data
those lie outside what it knows, and each target hands the error on to the next.
"""

import collections
import functools
from typing import NamedTuple, Self

import numpy as np

from jaxrl.agents import Agent
from jaxrl.agents.shaping import ShapedRewards, episode_starts
from jaxrl.callbacks.events import Logged, Note
from jaxrl.hyperparameters import schedules_in
from jaxrl.launch.experiment import Experiment
from jaxrl.training.normalizers import DIVISOR, reward_kind
from jaxrl.types import Batch, Row

# Shares of the range of values. Good policies come with critics that err, so a value that counts
# on its own must lie much further out than one that a poor return confirms.
STRAY_SHARE, OVERESTIMATED_SHARE = 0.5, 0.1
LEAST_RANGE = 10.0  # untrained networks give values of about 1, however small the rewards are
PATIENCE = 0.1  # values that stray for less than this share of the run, and return, get no note
# Targets carry a reward back one step in 100 or 200 updates, and a horizon is about 100 steps.
UPDATES_TO_LEARN = 10_000

# The values that the data explain depend on these, so under a schedule they have no one bound.
_BOUNDING = {
    *("discount", "conservative_weight", "return_range"),
    *("reward_scale", "reward_bias", "reward_bonus"),
}


class Yardstick(NamedTuple):
    """What a dataset says about values and returns. The values allow 0, where critics start.

    Values are in the critic's units, and returns in the environment's.
    """

    low: float  # for the mean value over the data, under a policy that is no worse than the data's
    high: float  # for any value
    worst_return: float
    fair_return: float  # a standard deviation below the mean

    @classmethod
    def create(cls, transitions: Batch, agent: Agent, discount: float, divisor: float = 1) -> Self:
        """Measures the training episodes, `(rows, ...)`, for a critic of rewards over `divisor`.

        No policy earns more than the best reward at every step. An episode's states are worth, on
        average, at least its mean loss at every step, and its last loss too if it was cut off.
        """
        rewards = np.asarray(agent.shape_rewards(transitions.rewards / divisor))
        starts, losses = episode_starts(transitions), rewards.clip(max=0)
        stops = np.r_[starts[1:], len(rewards)]
        mean_losses = np.add.reduceat(losses, starts, dtype=float) / (stops - starts)
        worst = (mean_losses + transitions.masks[stops - 1] * losses[stops - 1]).min()
        low, high = (float(x) / (1 - discount) for x in (worst, max(rewards.max(), 0)))
        returns = np.add.reduceat(transitions.rewards, starts, dtype=float)
        return cls(low, high, returns.min(), returns.mean() - returns.std())

    @property
    def range(self) -> float:
        return max(self.high - self.low, LEAST_RANGE)


class ValueWatch:
    """Reads the logged rows of one experiment's runs, and gives each run at most one note."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._hyperparameters = experiment.agent.as_dict()
        self._straying_since: dict[int, int] = {}
        self._does_well: dict[int, bool] = collections.defaultdict(bool)
        self._told: set[int] = set()
        # Offline, a run's reward divisor never changes.
        self._yardstick = functools.lru_cache(self._measure)

    def notes(self, event: Logged) -> list[Note]:
        """Returns a note if this row shows that the run's critic has failed, or else none."""
        seed, row = event.seed, event.row
        updates = event.step - self._hyperparameters.get("pretrain_steps", 0)
        if seed in self._told or updates <= 0 or not self._is_watching:
            return []
        yardstick = self._yardstick(self._divisor(row))
        sign = self._lasting_stray(seed, row, yardstick)
        if updates >= UPDATES_TO_LEARN:
            sign = sign or self._final_overestimate(row, yardstick)
        if sign is None:
            return []
        self._told.add(seed)
        name = f"Seed {seed} of {event.label}" if event.label else f"Seed {seed}"
        text = f"{name}: its critic has gone astray. At step {event.step:,}, {sign}. {self._remedy}"
        return [Note(text, seed, event.step, event.label, event.folder)]

    def _lasting_stray(self, seed: int, row: Row, yardstick: Yardstick) -> str | None:
        """Describes a mean Q-value that has been far out of range for long, or is so at the end."""
        if row.get("return") is not None:
            self._does_well[seed] = row["return"] >= yardstick.fair_return
        if (q := row.get("q", row.get("q1"))) is None:
            return None
        slack, high = STRAY_SHARE * yardstick.range, yardstick.high + self._own_bonus(row)
        if yardstick.low - slack <= q <= high + slack:
            self._straying_since.pop(seed, None)
            return None
        step, last = row["step"], self._experiment.settings.max_steps
        has_lasted = step - self._straying_since.setdefault(seed, step) >= PATIENCE * last
        if self._does_well[seed] or not (has_lasted or step == last):
            return None
        return f"the mean Q is {q:.4g}, but the data explain {yardstick.low:.4g} to {high:.4g}"

    def _final_overestimate(self, row: Row, yardstick: Yardstick) -> str | None:
        """Describes a last evaluation that is worse than all the data, unknown to the critic."""
        settings, excess = self._experiment.settings, row.get("overestimation")
        if excess is None or row["step"] + settings.eval_interval <= settings.max_steps:
            return None
        is_poor = row["return"] < yardstick.worst_return
        if not (is_poor and excess / self._divisor(row) > OVERESTIMATED_SHARE * yardstick.range):
            return None
        return (
            f"its values are {excess:.4g} too high, and the return of {row['return']:.4g} is below "
            f"the worst training episode's, {yardstick.worst_return:.4g}"
        )

    def _divisor(self, row: Row) -> float:
        return float(row.get(DIVISOR) or 1) if reward_kind(self._experiment.agent) else 1

    def _own_bonus(self, row: Row) -> float:
        """Returns what CQL's penalty and entropy may add to the value of the data's actions."""
        values = self._hyperparameters
        each_step = values.get("conservative_weight", 0) * (row.get("lagrange") or 1)
        if values.get("backup_entropy"):
            each_step += abs((row.get("temperature") or 0) * (row.get("entropy") or 0))
        return float(each_step / (1 - values["discount"]))

    @property
    def _is_watching(self) -> bool:
        """Whether the runs collect no data, and their values have a bound."""
        if _BOUNDING & schedules_in(self._experiment.agent).keys():
            return False
        is_offline = self._experiment.settings.mode == "offline"
        is_shaped = isinstance(self._experiment.agent, ShapedRewards)
        return is_offline and is_shaped and self._hyperparameters.get("discount", 1) < 1

    def _measure(self, divisor: float) -> Yardstick:
        agent, data = self._experiment.agent, self._experiment.data
        rows = data and data.rows()
        assert rows  # a job holds its experiments' arrays
        discount, make_env = self._hyperparameters["discount"], self._experiment.make_env
        yardstick = Yardstick.create(rows, agent, discount, divisor)
        if not (make_env and make_env.goals):
            return yardstick
        # Hindsight pays for goals, whether or not the data ever reached theirs.
        best = float(agent.shape_rewards(make_env.goals.reward_at_goal / divisor))
        return yardstick._replace(high=max(yardstick.high, best / (1 - discount)))

    @property
    def _remedy(self) -> str:
        agent, label = self._experiment.agent, self._experiment.settings.algo_label
        name = getattr(agent, "narrow_config", None)
        is_untried = name not in (None, label)
        advice = f"--config {name}" if is_untried else "settings that stay nearer the data"
        return (
            f"That happens on narrow data, such as one expert's. Try {advice} in a new folder, and "
            "compare with behaviour cloning."
        )
