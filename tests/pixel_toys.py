"""Small environments whose observations are images, with known best returns."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Stripes(gymnasium.Env):
    """Shows level or upright stripes at random, and pays for saying which. A shift keeps the kind.

    A right answer earns 1 and a wrong one 0, with a straight line between the continuous answers
    -1 and 1. So the best return is `length`, and with `blank` images it is half of that on average.
    With `delay`, the answer is about an earlier picture, which only a stack of frames still holds.
    With `level`, observations are a Dict that also has the share of the episode that is over.
    """

    def __init__(self, discrete=False, blank=False, size=16, length=10, delay=0, level=False):
        self.discrete, self.blank, self.size = discrete, blank, size
        self.length, self.delay, self.level = length, delay, level
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Box(0, 255, (size, size, 1), np.uint8)
        if level:
            parts = {"image": self.observation_space, "level": spaces.Box(0, 1, (1,))}
            self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = []
        return self._show(), {}

    def step(self, action):
        answer = float(action) if self.discrete else (float(action[0]) + 1) / 2
        reward = 1 - abs(answer - self.shown[max(len(self.shown) - 1 - self.delay, 0)])
        is_over = len(self.shown) == self.length
        return self._show(), reward, False, is_over, {}

    def _show(self):
        is_upright, phase = self.np_random.integers(2), self.np_random.integers(4)
        self.shown.append(int(is_upright))
        line = (np.arange(self.size) + phase) % 4 < 2
        picture = np.broadcast_to(line if is_upright else line[:, None], (self.size, self.size))
        image = (picture[..., None] * (0 if self.blank else 255)).astype(np.uint8)
        if not self.level:
            return image
        return {"image": image, "level": np.float32([(len(self.shown) - 1) / self.length])}
