"""The training episodes of several runs, which can be saved and restored in mid-episode."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxrl.envs.registry import EnvMaker
from jaxrl.envs.vector import ActionLog, Crash, MakeVectorEnv, Steps
from jaxrl.streams import Stream, stream_seed
from jaxrl.types import Batch, Spec


class Episodes:
    """Environments that begin an episode as soon as one ends.

    Every array has a row for each environment. An environment that crashes stops playing, and
    appears in `crashes`.
    """

    def __init__(self, make_vector_env: MakeVectorEnv, spec: Spec, envs: int) -> None:
        blank = spec.observation_format.blank()
        self.observations = np.zeros((envs, *blank.shape), blank.dtype)  # to act on next
        self.ended = np.zeros(envs, np.int64)  # the count of finished episodes
        self.previous_returns = np.full(envs, np.nan)  # of the last finished episode
        self.crashes: dict[int, Crash] = {}
        self._envs = make_vector_env(spec, envs)
        self._owners: dict[int, tuple[int, int]] = {}
        self._returns = np.zeros(envs)
        self._log = ActionLog(envs, spec.action_dim)
        self._playing = self._stepping = np.zeros(0, int)
        self._actions = np.zeros((envs, spec.action_dim), np.float32)

    def assign(self, env: int, seed: int, make_env: EnvMaker, place: int = 0) -> None:
        """Gives an environment to the run of `seed`. `place` numbers that run's environments."""
        self._owners[env] = (seed, place)
        self._envs.assign(env, make_env)

    def start(self, envs: Sequence[int]) -> None:
        """Begins the next episode in each of `envs`."""
        seeds = []
        for env in envs:
            seed, place = self._owners[env]
            # A run's first environment plays the same episodes, however many others it has.
            counters = (int(self.ended[env]), place) if place else (int(self.ended[env]),)
            seeds.append(stream_seed(seed, Stream.TRAINING_EPISODES, *counters))
        index = np.array(envs)
        self._playing = np.union1d(self._playing, index)
        steps = self._envs.reset(index, np.array(seeds))
        self.observations[index], self._returns[index] = steps.observations[index], 0
        self._log.clear(index)
        self._note_crashes(steps)

    def stop(self, envs: Sequence[int]) -> None:
        """Leaves `envs` out of all later steps."""
        self._playing = np.setdiff1d(self._playing, envs)

    def send(self, actions: np.ndarray) -> None:
        """Starts a step of every playing environment, given `(envs, action_dim)` actions."""
        self._send(self._playing, actions)

    def receive(self, cut_off: bool = False) -> Batch:
        """Waits for the step that `send` started, and begins a new episode wherever one ended.

        Args:
            cut_off: Whether to end every episode with this step, as a time limit would.

        Returns:
            Transitions `(envs, ...)`. The rows of stopped environments mean nothing.
        """
        steps, before = self._envs.receive(), self.observations.copy()
        index = self._stepping
        if steps.crashes:
            self._note_crashes(steps)
            index = np.intersect1d(index, self._playing)
        following = steps.observations.copy()
        rewards, done = steps.rewards.copy(), steps.done | cut_off
        transitions = Batch(before, self._actions, rewards, ~steps.terminated, done, following)
        self.observations[index] = following[index]
        self._returns[index] += rewards[index]
        ending = index[done[index]]
        if ending.size:
            self.ended[ending] += 1
            self.previous_returns[ending] = self._returns[ending]
            self.start(ending.tolist())
        return transitions

    def snapshot(self, env: int) -> dict[str, np.ndarray]:
        """Returns the arrays from which `restore` brings a new simulator to the state of `env`."""
        return {
            "index": np.array(self.ended[env]),
            "observation": self.observations[env].copy(),
            "previous_return": np.array(self.previous_returns[env]),
            "total_reward": np.array(self._returns[env]),
            "actions": self._log.of(env),
        }

    def restore(self, env: int, saved: Mapping[str, np.ndarray]) -> bool:
        """Brings an environment to the state in a `snapshot`, by replaying the episode's actions.

        Copying the simulator's state would not do, since it omits what a task changed in the model.

        Returns:
            Whether the replay reached the saved state. If not, the next episode has been begun.
        """
        number, actions = int(saved["index"]), np.zeros_like(self._actions)
        self.ended[env] = number
        self.start([env])
        for action in saved["actions"]:
            if env in self.crashes or self.ended[env] != number:
                break
            actions[env] = action
            self._send(np.array([env]), actions)
            self.receive()
        self.previous_returns[env] = saved["previous_return"]
        if (
            self.crashes.pop(env, None) is None
            and (self.ended[env], self._returns[env]) == (number, saved["total_reward"])
            and np.array_equal(self.observations[env], saved["observation"])
        ):
            return True
        self.ended[env] = number + 1
        self.start([env])
        return False

    def _send(self, index: np.ndarray, actions: np.ndarray) -> None:
        self._stepping, self._actions = index, actions
        self._envs.send(index, actions)
        self._log.append(index, actions)

    def _note_crashes(self, steps: Steps) -> None:
        if steps.crashes:
            self.crashes |= steps.crashes
            self.stop(list(steps.crashes))
