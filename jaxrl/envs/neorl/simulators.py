"""NeoRL's industrial benchmark, CityLearn and finance, as Gymnasium environments.

Observations, actions and rewards are the simulators' own, as in NeoRL's datasets.
"""

import dataclasses
import functools
import os
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from jaxrl.envs.neorl.private_copy import PrivateCopy, module_with
from jaxrl.errors import UserError
from jaxrl.fields import checked, such_that
from jaxrl.system.plugins import import_extra

ZONES = (1, 2, 3, 4, 5)
_FILES_OF_A_ZONE = (
    *("building_attributes.json", "weather_data.csv", "solar_generation_1kW.csv"),
    *(f"Building_{number}.csv" for number in range(1, 9)),
)


class Simulator(gymnasium.Env[np.ndarray, np.ndarray]):
    """One of NeoRL's simulators, with its own code and its own random generators."""

    def __init__(self, name: str, simulator: Any, steps: int) -> None:
        self._simulator = simulator
        self.spec = EnvSpec(name, max_episode_steps=steps)
        shape = simulator.observation_space.shape
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float64)
        # CityLearn declares other bounds in each episode, but takes any share of a tank's capacity.
        self.action_space = gymnasium.spaces.Box(-1, 1, simulator.action_space.shape)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._seed(int(self.np_random.integers(2**32) if seed is None else seed))
        return np.array(self._simulator.reset(), np.float64), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        # Since NumPy 2, a float32 action would turn the simulator's own sums into float32.
        observation, reward, done, _ = self._simulator.step(np.array(action, np.float64))
        return np.array(observation, np.float64), float(reward), False, bool(done), {}

    def _seed(self, seed: int) -> None:
        """Makes the next episode follow from `seed`, if the simulator draws anything."""


class IndustrialBenchmark(Simulator):
    """The industrial benchmark (Hein et al., 2017) at setpoint 70. `folder` holds its code."""

    def __init__(self, folder: Path, /, **given: Any) -> None:
        if given:
            raise UserError(f"neorl/ib has no options. Leave {min(given)} out of env_kwargs.")
        numpy = module_with(np, random=np.random.RandomState(0), float=float)
        simulator = _load(folder, numpy=numpy).get_env("ib_continuous_v0")
        super().__init__("neorl/ib", simulator, simulator.reset_after_timesteps)

    def _seed(self, seed: int) -> None:
        self._simulator.init_seed = seed  # its reset seeds the generator with this


def _are_zones(zones: tuple[int, ...]) -> bool:
    return bool(zones) and len(set(zones) & set(ZONES)) == len(zones)


@dataclasses.dataclass(frozen=True)
class CityLearnOptions:
    zones: Annotated[tuple[int, ...], such_that(_are_zones, "some of 1 to 5, each once")] = ZONES
    clip_actions: bool = False


class CityLearn(Simulator):
    """CityLearn (Vázquez-Canteli et al., 2019). `given` may set the `CityLearnOptions`."""

    def __init__(self, folder: Path, /, **given: Any) -> None:
        options = checked(CityLearnOptions, given, "option of neorl/citylearn")
        _require_zones(folder / "data", options.zones)
        generator = self._generator = random.Random(0)

        def choose_a_zone(zones: Sequence[int]) -> int:
            return generator.choice([zone for zone in zones if zone in options.zones])

        draws = module_with(random, choice=choose_a_zone, randint=generator.randint)
        code = _load(folder, random=draws, pandas=_pandas())
        simulator = code.get_env("citylearn_v1" if options.clip_actions else "citylearn_v0")
        super().__init__("neorl/citylearn", simulator, simulator.simulation_period_len)

    def _seed(self, seed: int) -> None:
        self._generator.seed(seed)


def _require_zones(data: Path, zones: Iterable[int]) -> None:
    """Refuses a zone with a missing file now, and not in the first episode that draws it."""
    files = {x: [data / f"Climate_Zone_{x}" / name for name in _FILES_OF_A_ZONE] for x in ZONES}
    whole = [zone for zone in ZONES if all(map(Path.is_file, files[zone]))]
    for file in (file for zone in zones for file in files[zone] if not file.is_file()):
        other = f", or draw from fewer zones with --env_kwargs \"{{'zones': {whole}}}\""
        raise UserError(f"CityLearn needs {file}. Restore that file{other if whole else ''}.")


@dataclasses.dataclass(frozen=True)
class FinanceOptions:
    period: Literal["train", "trade"] = "train"


class Finance(Simulator):
    """FinRL's market of 30 stocks (Liu et al., 2020). `given` may set the `FinanceOptions`."""

    def __init__(self, folder: Path, /, **given: Any) -> None:
        period = checked(FinanceOptions, given, "option of neorl/finance").period
        other = "trade" if period == "train" else "train"
        if not (file := folder / f"{period}.csv").is_file():
            remedy = f", or play another period with --env_kwargs \"{{'period': '{other}'}}\""
            has_other = (folder / f"{other}.csv").is_file()
            raise UserError(f"Finance needs {file}. Restore that file{remedy * has_other}.")
        code = _load(folder, pandas=_pandas(unused=f"{other}.csv"))
        simulator = code.create_env(trade=period == "trade")
        super().__init__("neorl/finance", simulator, simulator.df.index.nunique())


SIMULATORS = {
    "neorl/ib": IndustrialBenchmark,
    "neorl/citylearn": CityLearn,
    "neorl/finance": Finance,
}


def _load(folder: Path, **stand_ins: Any) -> Any:
    """Returns a private copy of the package in `neorl/neorl_envs/<simulator>`."""
    return PrivateCopy(folder.parents[1], stand_ins).module(".".join(folder.parts[-3:]))


def _pandas(unused: str | None = None) -> Any:
    """Returns a pandas that parses each file once, and gives None for the file named `unused`."""
    pandas = import_extra("pandas", "This simulator", package="pandas")

    def read_csv(file: Any, **options: Any) -> Any:
        path = Path(file if isinstance(file, str | os.PathLike) else file.name)
        if path.name == unused:
            return None
        return _parsed(pandas, path, path.stat().st_mtime_ns, **options).copy()

    return module_with(pandas, read_csv=read_csv)


# CityLearn reads 24 tables at each reset, out of 50.
@functools.lru_cache(maxsize=64)
def _parsed(pandas: Any, path: Path, modified: int, **options: Any) -> Any:
    return pandas.read_csv(path, **options)
