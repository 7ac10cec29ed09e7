"""Discrete offline RL on MiniGrid's FourRooms. It needs `pip install ".[minigrid]"`.

This file is the environment, the expert that records the data, and the config:

    python examples/four_rooms.py runs/four_rooms_data
    python train_offline.py --config examples/four_rooms.py
"""

import argparse
import collections
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from minigrid.envs import FourRoomsEnv

from jaxrl import Batch, UserError
from jaxrl.datasets import read_dataset, write_minari

SIZE, GOAL = 19, (16, 2)
LEFT, RIGHT, FORWARD = range(3)
HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))  # in MiniGrid's order
Pose = tuple[int, int, int]  # x, y, heading


class FourRooms(gymnasium.ObservationWrapper):
    """FourRooms with random doors and a random start, observed as a map.

    The map is centred on the agent and turns with it. Its three planes show the walls, the goal,
    and the cells that wrap around the picture's edge.
    """

    def __init__(self) -> None:
        self.maze = FourRoomsEnv(goal_pos=GOAL, max_steps=100)
        super().__init__(self.maze)
        self.observation_space = spaces.Box(0, 1, (3, SIZE, SIZE), np.uint8)
        self.action_space = spaces.Discrete(3)

    @property
    def pose(self) -> Pose:
        x, y = map(int, self.maze.agent_pos)
        return x, y, int(self.maze.agent_dir)

    def walls(self) -> np.ndarray:
        """Returns a mask of the walls, `(SIZE, SIZE)`, indexed by x and then y."""
        is_wall = [cell is not None and cell.type == "wall" for cell in self.maze.grid.grid]
        return np.reshape(is_wall, (SIZE, SIZE)).T

    def reset(self, **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        observation, info = super().reset(**options)
        while self.pose[:2] == GOAL:  # MiniGrid places the agent before the goal
            observation, info = super().reset()
        return observation, info

    def observation(self, _: Any) -> np.ndarray:
        planes = np.zeros((3, SIZE, SIZE), np.uint8)
        planes[0] = self.walls()
        planes[1, *GOAL] = 1
        x, y, heading = self.pose
        planes[2] = (abs(np.arange(SIZE) - x) > SIZE // 2)[:, None] | (
            abs(np.arange(SIZE) - y) > SIZE // 2
        )
        centred = np.roll(planes, (SIZE // 2 - x, SIZE // 2 - y), axis=(1, 2))
        return np.ascontiguousarray(np.rot90(centred, -heading, axes=(1, 2)))


def shortest_path_actions(walls: np.ndarray) -> dict[Pose, int]:
    """Finds the best action in every pose, by a breadth-first search backwards from the goal."""
    best = {(*GOAL, heading): FORWARD for heading in range(4)}
    queue = collections.deque(best)
    while queue:
        x, y, heading = queue.popleft()
        dx, dy = HEADINGS[heading]
        ways_here = {
            FORWARD: (x - dx, y - dy, heading),
            LEFT: (x, y, (heading + 1) % 4),
            RIGHT: (x, y, (heading - 1) % 4),
        }
        for action, pose in ways_here.items():
            if pose not in best and not walls[pose[:2]]:
                best[pose] = action
                queue.append(pose)
    return best


def expert_episodes(count: int, epsilon: float, seed: int) -> Iterator[Batch]:
    """Yields episodes that follow the shortest path, with a share `epsilon` of random actions."""
    env, rng = FourRooms(), np.random.default_rng(seed)
    for _ in range(count):
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        best, rows, done = shortest_path_actions(env.walls()), [], False
        while not done:
            action = rng.integers(3) if rng.random() < epsilon else best[env.pose]
            following, reward, terminated, truncated, _ = env.step(action)
            done = terminated or truncated
            rows.append((observation, action, reward, not terminated, done, following))
            observation = following
        yield Batch(*map(np.array, zip(*rows, strict=True)))


def get_config() -> dict[str, Any]:
    return {
        "algo": "discrete_cql",
        "hidden_dims": (128, 128),
        "discount": 0.9,
        "dataset": "runs/four_rooms_data",
        "env_name": "examples.four_rooms:FourRooms",
        "normalize_observations": False,
        "batch_size": 64,
        "num_seeds": 3,
        "max_steps": 20_000,
        "eval_interval": 10_000,
        "eval_episodes": 100,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Record a noisy expert in FourRooms.")
    parser.add_argument("folder")
    parser.add_argument("--episodes", type=int, default=2000)
    parser.add_argument("--epsilon", type=float, default=0.3, help="the share of random actions")
    parser.add_argument("--seed", type=int, default=0)
    flags, env = parser.parse_args(), FourRooms()
    episodes = expert_episodes(flags.episodes, flags.epsilon, flags.seed)
    try:
        path = write_minari(flags.folder, episodes, env.observation_space, env.action_space)
    except UserError as error:
        sys.exit(f"Error: {error}")
    print(f"Mean return {read_dataset(path).returns.mean():.3f}. The dataset is in {path}")


if __name__ == "__main__":
    main()
