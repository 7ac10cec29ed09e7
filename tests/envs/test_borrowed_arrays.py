"""An environment may write into the action that it is given, and into an observation it gave."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl.compat.envs import make_env
from jaxrl.envs import env_maker
from jaxrl.policies import playing
from tests.envs.test_host import one_episode, step_of

NAME = f"{__name__}:Scribbling"


class Scribbling(gymnasium.Env):
    """Pays the action, which it then zeroes. All instances show their time in one array."""

    observation_space = spaces.Box(0, np.inf, (1,))
    shown = np.zeros(1, np.float32)

    def __init__(self, dtype="float64"):
        self.action_space = spaces.Box(-1, 1, (1,), dtype)

    def reset(self, *, seed=None, options=None):
        self.time = self.shown[0] = 0
        return self.shown, {}

    def step(self, action):
        reward, action[0] = float(action[0]), 0
        self.time = self.shown[0] = self.time + reward
        return self.shown, reward, False, self.time >= 1, {}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_repeat_gets_the_action_that_was_chosen(dtype):
    env = env_maker(NAME, {"dtype": dtype}, action_repeat=3)()
    env.reset(0)
    assert env.step(np.float32([0.25])).reward == 0.75


def test_replay_and_checkpoints_get_what_was_chosen_and_seen():
    episodes = one_episode(NAME, seed=0)
    episodes.start([0])
    rows = [step_of(episodes, np.float32([[0.5]])) for _ in range(3)]
    seen = [(x.observations.item(), x.actions.item(), x.next_observations.item()) for x in rows]
    assert seen == [(0, 0.5, 0.5), (0.5, 0.5, 1), (0, 0.5, 0.5)]
    assert episodes.snapshot(0)["actions"].tolist() == [[0.5]]


def test_a_recording_gets_what_was_chosen_and_seen():
    action = np.float32([0.25])
    (episode,) = playing.play(env_maker(NAME, action_repeat=2), [(lambda *_: action, 0)])
    assert episode.actions.ravel().tolist() == [0.25, 0.25]
    assert episode.observations.ravel().tolist() == [0, 0.5]
    assert episode.next_observations.ravel().tolist() == [0.5, 1]


def test_the_object_api_leaves_the_callers_arrays_alone():
    env = make_env(NAME, 0, action_repeat=2, num_envs=2)
    first, actions = env.reset(), np.array([[0.25], [0.125]])
    following = env.step(actions)[0]
    assert np.hstack([first, actions, following]).tolist() == [[0, 0.25, 0.5], [0, 0.125, 0.25]]
