"""The one loop that plays whole episodes on the host."""

from types import SimpleNamespace

import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.envs import env_maker
from jaxrl.envs.host import HostEnv
from jaxrl.envs.rounds import play_round
from jaxrl.envs.vector import Borrowed, InProcess
from jaxrl.policies import playing
from jaxrl.training.evaluators.base import row_of
from jaxrl.training.evaluators.host import HostEvaluator


def clocks(*limits):
    return Borrowed([env_maker("tests.toys:Clock", {"limit": limit})() for limit in limits])


def test_each_episode_ends_by_itself_and_keeps_its_last_observation():
    envs = clocks(2, 9, 4)
    for _ in range(2):  # the second round begins with `done` still set
        finished, crashes, last = play_round(envs, {0: 0, 2: 0}, lambda seen: seen)
        actions = {env: episode.actions.ravel().tolist() for env, episode in finished.items()}
        assert (actions, crashes) == ({0: [0, 1], 2: [0, 1, 2, 3]}, {})
        assert last.ravel().tolist() == [2, 0, 4]


def test_only_an_episode_beyond_the_most_steps_is_given_up():
    finished, crashes, _ = play_round(clocks(3, 4), {0: 0, 1: 0}, np.zeros_like, most_steps=3)
    assert (list(finished), list(crashes)) == ([0], [1])
    assert "went on for 3 steps" in crashes[1].reason


def test_a_cancelled_round_leaves_out_what_was_under_way():
    answers = iter([False, False, False, True])
    result = play_round(clocks(2, None), {0: 0, 1: 0}, np.zeros_like, cancelled=answers.__next__)
    assert (list(result.finished), result.crashes) == ([0], {})


def test_a_crash_ends_one_episode_unless_the_environments_are_borrowed():
    def poison_the_first(seen):
        return np.float32([[np.nan, np.nan], [0, 0]])

    make_env = env_maker("tests.toys:Drift")
    envs = InProcess(make_env().spec, 2)
    for index in range(2):
        envs.assign(index, make_env)
    finished, crashes, _ = play_round(envs, {0: 0, 1: 1}, poison_the_first)
    assert (list(finished), list(crashes)) == ([1], [0])
    with pytest.raises(FloatingPointError, match="reward of nan"):
        play_round(Borrowed([make_env(), make_env()]), {0: 0, 1: 1}, poison_the_first)


def test_a_stored_policys_endless_episode_is_refused(monkeypatch):
    monkeypatch.setattr(playing, "LONGEST_EPISODE", 5)
    with pytest.raises(UserError, match=r"went on for 5 steps\. Give --max_episode_steps"):
        list(playing.play(env_maker("tests.toys:Clock"), [(lambda *_: np.zeros(1), 0)]))


class WithLives(HostEnv):
    """A clock of five steps that pays 1 for each, and loses a life in the second."""

    def __init__(self):
        super().__init__(clocks(5)._envs[0]._adapter)

    def step(self, action):
        step = super().step(action)
        return step._replace(reward=1.0, terminated=step.observation[0] == 2)


def test_a_lost_life_is_masked_within_its_episode():
    (episode,) = playing.play(WithLives, [(lambda *_: np.zeros(1), 0)])
    assert (np.flatnonzero(~episode.masks), np.flatnonzero(episode.dones)) == ([1], [4])


def test_a_critic_is_held_to_the_return_of_the_present_life():
    true_values = np.array([1.5, 1, 2, 2, 2, 2])  # the second life goes on for ever
    env = WithLives()
    evaluator = HostEvaluator(lambda *_: Borrowed([env]), 1, env.spec, width=1, episodes=1)
    evaluator._choose = lambda _, seen, first: np.array([[0, true_values[int(seen[0, 0])] + 3]])
    played, _ = evaluator._play(None, {0: 0}, 0, 9, lambda: False)
    row = row_of(SimpleNamespace(discrete=False, discount=0.5, shape_rewards=np.copy), [played[0]])
    assert (row["return"], row["overestimation"]) == (5, pytest.approx(3))
