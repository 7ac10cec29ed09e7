"""A puck to be pushed to the origin:  jaxrl train --config examples/custom_environment.py"""

import gymnasium
import numpy as np


class Puck(gymnasium.Env):
    """A puck with friction on a plane. Actions push it, and the reward is minus its distance."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2, 2))  # position and velocity
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, friction: float = 0.1) -> None:
        self.friction = friction

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)  # all randomness comes from this seed, so resume is exact
        self.position, self.velocity = self.np_random.uniform(-1, 1, 2), np.zeros(2)
        return np.stack([self.position, self.velocity]), {}

    def step(self, action: np.ndarray) -> tuple:
        self.velocity = (1 - self.friction) * self.velocity + 0.02 * action
        self.position = self.position + self.velocity
        distance = np.linalg.norm(self.position)
        info = {"metrics": {"distance": distance, "arrived": distance < 0.1}}
        return np.stack([self.position, self.velocity]), -distance, False, False, info


def get_config() -> dict:
    return {
        "algo": "sac",
        "env_name": Puck,
        "env_kwargs": {"friction": 0.2},
        "max_episode_steps": 50,
    }
