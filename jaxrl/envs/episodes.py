"""The training episodes of several seeds, which can be saved and restored in mid-episode."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from jaxrl.envs.simulators import Crash, Simulators
from jaxrl.streams import Stream, stream_seed
from jaxrl.types import Batch


@dataclasses.dataclass
class Episode:
    """One seed's episode so far. Its index and its actions determine the simulator's state."""

    index: int
    observation: np.ndarray
    previous_return: float  # of the last episode that ended; NaN until one has
    total_reward: float = 0.0
    actions: list[np.ndarray] = dataclasses.field(default_factory=list)


class Episodes:
    """One environment per seed, in which a new episode begins as soon as one ends.

    A seed whose environment raises moves from `current` to `crashes`.
    """

    def __init__(self, simulators: Simulators) -> None:
        self._simulators = simulators
        self.current: dict[int, Episode] = {}
        self.crashes: dict[int, Crash] = {}

    def start(self, seeds: Iterable[int]) -> None:
        """Begins each seed's first episode."""
        self._begin(dict.fromkeys(seeds, (0, np.nan)))

    def step(self, actions: Mapping[int, np.ndarray]) -> dict[int, Batch]:
        """Each seed's transition after its action, `(action_dim,)`."""
        transitions, next_episodes = {}, {}
        for seed, result in self._simulators.step(actions).items():
            episode = self.current[seed]
            if isinstance(result, Crash):
                self._crash(seed, result)
                continue
            observation, reward, terminated, done = result
            transitions[seed] = Batch(
                episode.observation, actions[seed], reward, not terminated, done, observation
            )
            episode.observation = observation
            episode.total_reward += reward
            episode.actions.append(actions[seed])
            if done:
                next_episodes[seed] = (episode.index + 1, episode.total_reward)
        self._begin(next_episodes)
        return transitions

    def snapshot(self, seed: int) -> dict[str, np.ndarray]:
        """What `restore` needs to bring a fresh simulator to this seed's present state."""
        return {name: np.asarray(value) for name, value in vars(self.current[seed]).items()}

    def restore(self, seed: int, saved: Mapping[str, np.ndarray]) -> bool:
        """Replays the saved episode. If that ends up elsewhere, begins the next and returns False.

        Replay, because a simulator's own state leaves out what its task changed in the model.
        """
        index, previous_return = int(saved["index"]), float(saved["previous_return"])
        self._begin({seed: (index, previous_return)})
        for action in saved["actions"]:
            if seed not in self.current or self.current[seed].index != index:
                break
            self.step({seed: action})
        replayed = self.current.get(seed)
        if (
            replayed is not None
            and (replayed.index, replayed.total_reward) == (index, saved["total_reward"])
            and np.array_equal(replayed.observation, saved["observation"])
        ):
            return True
        self.crashes.pop(seed, None)
        self._begin({seed: (index + 1, previous_return)})
        return False

    def _begin(self, episodes: Mapping[int, tuple[int, float]]) -> None:
        if not episodes:
            return
        episode_seeds = {
            seed: stream_seed(seed, Stream.TRAINING_EPISODES, index)
            for seed, (index, _) in episodes.items()
        }
        for seed, result in self._simulators.reset(episode_seeds).items():
            if isinstance(result, Crash):
                self._crash(seed, result)
            else:
                index, previous_return = episodes[seed]
                self.current[seed] = Episode(index, result, previous_return)

    def _crash(self, seed: int, crash: Crash) -> None:
        self.current.pop(seed, None)
        self.crashes[seed] = crash
