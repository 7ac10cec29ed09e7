"""Writes a tiny checkout that has NeoRL's entry points and its bad habits, but toy dynamics."""

from pathlib import Path

CORE = """
import gym
from gym.utils import seeding
from .version import NUMBER

gym.logger.set_level(40)


class Base(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, shape=(2,))
    action_space = gym.spaces.Box(-0.25, 0.25, shape=(1,))
"""

IB = """
import numpy as np
from neorl import core


class Plant(core.Base):
    reset_after_timesteps, init_seed = 7, None

    def reset(self):
        np.random.seed(self.init_seed)
        self.init_seed, self.steps = np.random.randint(99), 0
        return [0.0, np.random.rand()]

    def step(self, action):
        self.steps += 1
        return [action[0], np.float(np.random.rand())], -abs(action[0]), self.steps == 7, {}


def get_env(name):
    return {"ib_continuous_v0": Plant}[name]()
"""

CITYLEARN = """
import os
import random
import pandas as pd
from neorl.core import Base


class Town(Base):
    simulation_period_len = 6

    def __init__(self, limit):
        self.limit = limit
        self.reset()

    def reset(self):
        zone = f"Climate_Zone_{random.choice([1, 2, 3, 4, 5])}"
        with open(os.path.join(os.path.dirname(__file__), "data", zone, "weather_data.csv")) as f:
            table = pd.read_csv(f)
        table["zone"] *= 10
        self.zone, self.steps = table["zone"][0], 0
        return [self.zone, random.randint(0, 9999)]

    def step(self, action):
        self.steps += 1
        return [self.zone, min(action[0], self.limit)], 1.0, self.steps == 6, {}


def get_env(name):
    return Town({"citylearn_v0": 99, "citylearn_v1": 0.25}[name])
"""

FINANCE = """
import os
import pandas as pd
import neorl.core


class Market(neorl.core.Base):
    def reset(self):
        self.cash, self.day = 1e8, 0
        return [self.cash, 0]

    def step(self, action):
        self.day += 1
        before, self.cash = self.cash, self.cash + action[0]
        return [self.cash, 0], self.cash - before, self.day == self.df.index.nunique(), {}


def create_env(trade=False):
    files = (os.path.join(os.path.dirname(__file__), x) for x in ("train.csv", "trade.csv"))
    market = Market()
    market.df = [pd.read_csv(file, index_col=0) for file in files][trade]
    return market
"""


def write_checkout(folder: Path) -> Path:
    files = {
        "__init__.py": "",
        "core.py": CORE,
        "version.py": "NUMBER = 1",
        "neorl_envs/__init__.py": "",
        "neorl_envs/ib/__init__.py": IB,
        "neorl_envs/citylearn/__init__.py": CITYLEARN,
        "neorl_envs/finance/__init__.py": FINANCE,
    }
    for period, days in {"train": 5, "trade": 3}.items():
        rows = (f"{day},{stock}\n" for day in range(days) for stock in "ab")
        files[f"neorl_envs/finance/{period}.csv"] = ",stock\n" + "".join(rows)
    tables = ["weather_data", "solar_generation_1kW", *(f"Building_{n}" for n in range(1, 9))]
    for zone in range(1, 6):
        for name in ["building_attributes.json", *(f"{table}.csv" for table in tables)]:
            files[f"neorl_envs/citylearn/data/Climate_Zone_{zone}/{name}"] = f"zone\n{zone}\n"
    for name, text in files.items():
        (file := folder / "neorl" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return folder
