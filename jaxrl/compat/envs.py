"""`make_env` and `evaluate`: one environment per seed, stepped together."""

import functools
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl.envs import HostEnv, env_maker
from jaxrl.envs.rounds import play_round
from jaxrl.envs.success import SUCCESS_KEYS
from jaxrl.envs.vector import Borrowed
from jaxrl.errors import UserError
from jaxrl.streams import Stream, stream_seed
from jaxrl.system.console import note
from jaxrl.types import Array

TRUNCATED = "TimeLimit.truncated"


class _ActionSpace(spaces.Box):
    """A Box whose rows are sampled from their own seeds' streams."""

    def __init__(self, seeds: range, action_dim: int) -> None:
        super().__init__(-1, 1, (len(seeds), action_dim), np.float32)
        self._generators = [np.random.default_rng(stream_seed(x, Stream.WARM_UP)) for x in seeds]

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        rows = [generator.uniform(-1, 1, self.shape[1]) for generator in self._generators]
        return np.array(rows, np.float32)


class ParallelEnv:
    """One environment for each seed, stepped together. Get one from `make_env`.

    Every argument and result has a leading axis of `num_envs`. Actions are in [-1, 1].
    """

    def __init__(self, envs: list[HostEnv], first_seed: int, stream: Stream) -> None:
        self.envs = envs
        self.num_envs = len(envs)
        self._seeds = range(first_seed, first_seed + len(envs))
        self._stream = stream
        self._episodes = [0] * len(envs)
        shape = (len(envs), envs[0].spec.observation_dim)
        self.observation_space = spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.action_space = _ActionSpace(self._seeds, envs[0].spec.action_dim)

    def reset(self) -> np.ndarray:
        """Starts an episode in every environment. Returns `(num_envs, observation_dim)`."""
        return np.stack([self._reset(index) for index in range(self.num_envs)])

    def step(
        self, actions: Array
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        """Steps every environment. An episode that ends is not reset: call `reset_where_done`.

        Args:
            actions: `(num_envs, action_dim)`, in [-1, 1].

        Returns:
            Observations `(num_envs, observation_dim)`, rewards and dones `(num_envs,)`, and an
            info dict for each environment, which has "TimeLimit.truncated" if it was cut off.
        """
        steps = [env.step(x) for env, x in zip(self.envs, np.asarray(actions), strict=True)]
        observations = np.array([x.observation for x in steps])
        rewards, dones = np.array([x.reward for x in steps]), np.array([x.done for x in steps])
        infos = [{TRUNCATED: True} if x.done and not x.terminated else {} for x in steps]
        return observations, rewards, dones, infos

    def generate_masks(self, dones: Array, infos: list[dict[str, Any]]) -> np.ndarray:
        """Returns masks `(num_envs,)`: 0 after a true termination, and 1 otherwise.

        Args:
            dones: `(num_envs,)`, from `step`.
            infos: The dicts from `step`, which tell a time limit from a termination.
        """
        truncated = np.array([info.get(TRUNCATED, False) for info in infos])
        return (~np.asarray(dones, bool) | truncated).astype(np.float32)

    def reset_where_done(self, observations: Array, dones: Array) -> tuple[np.ndarray, np.ndarray]:
        """Starts a new episode wherever one has ended.

        Args:
            observations: `(num_envs, observation_dim)`, from `step`. The array is not changed.
            dones: `(num_envs,)`, from `step`.

        Returns:
            The observations to act on next, and dones that are all false.
        """
        observations = np.array(observations)
        for index in np.flatnonzero(dones):
            observations[index] = self._reset(int(index))
        return observations, np.zeros(self.num_envs, bool)

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def next_episode_seed(self, index: int) -> int:
        """Returns the seed of environment `index`'s next episode, and counts that episode."""
        seed = stream_seed(self._seeds[index], self._stream, self._episodes[index])
        self._episodes[index] += 1
        return seed

    def _reset(self, index: int) -> np.ndarray:
        return self.envs[index].reset(self.next_episode_seed(index))


def make_env(
    env_name: str,
    seed: int,
    save_folder: None = None,
    *,
    action_repeat: int = 1,
    eval_episodes: int | None = None,
    num_envs: int = 1,
) -> ParallelEnv:
    """Makes one environment for each of `num_envs` consecutive seeds.

    Args:
        env_name: A dm_control task, a Gymnasium id or `module:factory`.
        seed: The first seed.
        save_folder: Must be None. `jaxrl evaluate --video` records videos.
        action_repeat: The number of simulator steps for which each action is held.
        eval_episodes: Any number gives environments for evaluation, whose episodes differ from
            those of training. The number itself is not used.
        num_envs: The number of seeds.

    Returns:
        An object with `reset`, `step`, `generate_masks` and `reset_where_done`.

    Raises:
        UserError: If the environment is unknown, written in JAX, or has discrete actions.
    """
    if save_folder is not None:
        raise UserError("make_env records no videos; pass None as its save_folder.")
    make = env_maker(env_name, action_repeat=action_repeat)
    if eval_episodes is None:  # a script makes its environments for evaluation as well
        make.try_out(note)
    made = [make() for _ in range(num_envs)]
    envs = [env for env in made if isinstance(env, HostEnv)]
    if not envs:
        raise UserError(f"{env_name} is written in JAX; train on it with jaxrl.train.")
    if envs[0].spec.is_discrete:
        raise UserError(f"{env_name} has discrete actions, but these learners need a bounded Box.")
    stream = Stream.TRAINING_EPISODES if eval_episodes is None else Stream.EVALUATION_EPISODES
    return ParallelEnv(envs, seed, stream)


def evaluate(
    agent: Any, env: ParallelEnv, num_episodes: int, episode_length: int | None = None
) -> dict[str, np.ndarray]:
    """Scores each seed's deterministic policy in that seed's environment.

    Args:
        agent: A `SACLearner` or `DDPGLearner` with `env.num_envs` seeds.
        env: The environments, from `make_env`.
        num_episodes: The number of episodes that each seed plays.
        episode_length: Has no effect. Episodes run to the environment's own end.

    Returns:
        Each seed's mean "return" and "length", both `(num_envs,)`. If the environment says when it
        succeeds, also "success": the share of the episodes that did so at any step.
    """
    envs, act = Borrowed(env.envs), functools.partial(agent.sample_actions, temperature=0.0)
    returns, lengths = np.zeros(env.num_envs), np.zeros(env.num_envs)
    successes, has_flags = np.zeros(env.num_envs), False
    for _ in range(num_episodes):
        seeds = {index: env.next_episode_seed(index) for index in range(env.num_envs)}
        for index, episode in play_round(envs, seeds, act).finished.items():
            lengths[index] += len(episode.rewards)
            for reward in episode.rewards:
                returns[index] += reward
            if flags := [episode.metrics[key] for key in SUCCESS_KEYS if key in episode.metrics]:
                successes[index] += max(flags)
                has_flags = True
    totals = {"return": returns, "length": lengths} | ({"success": successes} if has_flags else {})
    return {name: total / num_episodes for name, total in totals.items()}
