"""The training episodes of several runs, which can be saved and restored in mid-episode."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from jaxrl.envs.registry import EnvMaker
from jaxrl.envs.simulators import Crash, Simulators
from jaxrl.streams import Stream, stream_seed
from jaxrl.types import Batch


@dataclasses.dataclass
class Episode:
    """One run's episode so far. Its index and its actions determine the simulator's state."""

    index: int
    observation: np.ndarray
    previous_return: float  # of the last episode that ended; NaN until one has
    total_reward: float = 0.0
    actions: list[np.ndarray] = dataclasses.field(default_factory=list)


class Episodes:
    """Environments, by their index in `simulators`, that begin an episode as soon as one ends.

    One that raises moves from `current` to `crashes`.
    """

    def __init__(self, simulators: Simulators) -> None:
        self._simulators = simulators
        self._owners: dict[int, tuple[int, int]] = {}
        self.current: dict[int, Episode] = {}
        self.crashes: dict[int, Crash] = {}

    def add(self, seed: int, make_env: EnvMaker, place: int = 0) -> int:
        """The index of a new environment, which has this `place` among those of its run."""
        env = self._simulators.reserve(seed, make_env)
        self._owners[env] = (seed, place)
        return env

    def start(self, envs: Iterable[int]) -> None:
        """Begins each environment's first episode."""
        self._begin(dict.fromkeys(envs, (0, np.nan)))

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Batch]:
        """Each environment's transition after its action, `(action_dim,)`."""
        transitions, next_episodes = {}, {}
        for env, result in self._simulators.step(actions).items():
            episode = self.current[env]
            if isinstance(result, Crash):
                self._crash(env, result)
                continue
            observation, reward, terminated, done, _ = result
            transitions[env] = Batch(
                episode.observation, actions[env], reward, not terminated, done, observation
            )
            episode.observation = observation
            episode.total_reward += reward
            episode.actions.append(actions[env])
            if done:
                next_episodes[env] = (episode.index + 1, episode.total_reward)
        self._begin(next_episodes)
        return transitions

    def snapshot(self, env: int) -> dict[str, np.ndarray]:
        """What `restore` needs to bring a fresh simulator to this environment's present state."""
        return {name: np.asarray(value) for name, value in vars(self.current[env]).items()}

    def restore(self, env: int, saved: Mapping[str, np.ndarray]) -> bool:
        """Replays the saved episode. If that ends up elsewhere, begins the next and returns False.

        Replay, because a simulator's own state leaves out what its task changed in the model.
        """
        index, previous_return = int(saved["index"]), float(saved["previous_return"])
        self._begin({env: (index, previous_return)})
        for action in saved["actions"]:
            if env not in self.current or self.current[env].index != index:
                break
            self.step({env: action})
        replayed = self.current.get(env)
        if (
            replayed is not None
            and (replayed.index, replayed.total_reward) == (index, saved["total_reward"])
            and np.array_equal(replayed.observation, saved["observation"])
        ):
            return True
        self.crashes.pop(env, None)
        self._begin({env: (index + 1, previous_return)})
        return False

    def _begin(self, episodes: Mapping[int, tuple[int, float]]) -> None:
        if not episodes:
            return
        episode_seeds = {}
        for env, (index, _) in episodes.items():
            seed, place = self._owners[env]
            # A run's first environment plays the same episodes, however many others it has.
            counters = (index, place) if place else (index,)
            episode_seeds[env] = stream_seed(seed, Stream.TRAINING_EPISODES, *counters)
        for env, result in self._simulators.reset(episode_seeds).items():
            if isinstance(result, Crash):
                self._crash(env, result)
            else:
                index, previous_return = episodes[env]
                self.current[env] = Episode(index, result, previous_return)

    def _crash(self, env: int, crash: Crash) -> None:
        self.current.pop(env, None)
        self.crashes[env] = crash
