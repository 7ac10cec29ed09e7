"""A sparse goal task for hindsight relabelling:  jaxrl train --config examples/hindsight.py"""

import gymnasium
import numpy as np

ROOM = gymnasium.spaces.Box(-1, 1, (3,), np.float64)


class Hover(gymnasium.Env):
    """A drone in a room, which is paid 0 within `radius` of its goal and -1 anywhere else."""

    observation_space = gymnasium.spaces.Dict(
        observation=ROOM, achieved_goal=ROOM, desired_goal=ROOM
    )
    action_space = gymnasium.spaces.Box(-1, 1, (3,))

    def __init__(self, radius: float = 0.1, ends_at_goal: bool = False) -> None:
        self.radius, self.ends_at_goal = radius, ends_at_goal

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.9, 0.9, (2, 3))
        self.velocity = np.zeros(3)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple:
        self.velocity = (self.velocity + action) / 2
        self.position = np.clip(self.position + 0.1 * self.velocity, -1, 1)
        reward = self.compute_reward(self.position, self.goal, {})
        terminated = self.compute_terminated(self.position, self.goal, {})
        return self._observation(), reward, terminated, False, {"is_success": reward == 0}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: dict) -> np.ndarray:
        return (np.linalg.norm(achieved - desired, axis=-1) <= self.radius) - 1.0

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray, info: dict) -> bool:
        return self.ends_at_goal and self.compute_reward(achieved, desired, info) == 0

    def _observation(self) -> dict:
        goals = {"achieved_goal": self.position, "desired_goal": self.goal}
        return {"observation": self.velocity, **goals}


def get_config() -> dict:
    return {
        "algo": "sac",
        "env_name": Hover,
        "max_episode_steps": 50,
        "hindsight": "future",
        "hidden_dims": (64, 64),
        "discount": 0.95,
        "actor_lr": 1e-3,
        "critic_lr": 1e-3,
        "init_temperature": 0.1,
        "batch_size": 128,
        "start_training": 1000,
        "max_steps": 20_000,
        "eval_episodes": 50,
    }
