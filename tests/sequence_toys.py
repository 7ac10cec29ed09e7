"""Environments whose every transition tells which task it is from."""

import gymnasium
import numpy as np
from gymnasium import spaces

from tests.toys import Signalling


class Marked(Signalling):
    """Observes its `mark` and the time, and pays its mark. Episodes last 7 steps.

    Actions lie between `low` and `low + 2`, and one outside of them raises.
    """

    def __init__(self, mark=0, low=-1, succeeds=None, broken=False):
        super().__init__()
        self.mark, self.succeeds, self.broken = mark, succeeds, broken
        self.action_space = spaces.Box(low, low + 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.array([self.mark, 0.0]), {}

    def step(self, action):
        assert self.action_space.contains(action.astype(np.float32))
        if self.broken and self.time == 3:
            raise RuntimeError("it broke")
        super().step(np.zeros(2))
        info = {} if self.succeeds is None else {"is_success": self.succeeds}
        return np.array([self.mark, self.time], float), self.mark, False, self.time == 7, info


class Reordered(gymnasium.ObservationWrapper):
    """Has as many observed values as `Marked`, in another layout."""

    def __init__(self):
        super().__init__(Marked())
        self.observation_space = spaces.Box(-np.inf, np.inf, (2, 1))

    def observation(self, observation):
        return observation[:, None]
