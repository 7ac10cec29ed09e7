"""An environment whose episodes never end is found out soon, and named once."""

from typing import ClassVar

import pytest

from jaxrl.envs import env_maker
from jaxrl.policies import playing
from jaxrl.training.evaluators import host as host_evaluator
from tests.support import train
from tests.toys import Clock

SETTINGS = {"max_steps": 15, "eval_interval": 5, "eval_episodes": 1, "seeds": (0, 1, 2)}


@pytest.fixture(autouse=True)
def _short_limits(monkeypatch):
    monkeypatch.setattr(host_evaluator, "LONG_EPISODE", 10, raising=False)
    monkeypatch.setattr(host_evaluator, "MOST_STEPS", 200)


class Counting(Clock):
    full_lengths = 0

    def step(self, action):
        Counting.full_lengths += self.time == 199
        return super().step(action)


class Remembering(Clock):
    actions: ClassVar[list] = []

    def step(self, action):
        Remembering.actions.append(action.tolist())
        return super().step(action)


def test_one_episode_is_played_in_full_and_one_note_is_printed(folder, capsys):
    Counting.full_lengths = 0
    results = train(folder, env_name=Counting, **SETTINGS)
    assert (capsys.readouterr().err.count("--max_episode_steps"), Counting.full_lengths) == (1, 1)
    assert [sum("evaluation_error" in x for x in run.rows) for run in results.runs.values()] == [
        3
    ] * 3


@pytest.mark.parametrize("length", [10, 150])
def test_long_episodes_that_end_are_scored_without_a_note(folder, capsys, length):
    results = train(folder, env_name="tests.toys:Clock", env_kwargs={"limit": length}, **SETTINGS)
    assert results.returns.tolist() == [[length] * 3] * 3
    assert "--max_episode_steps" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("length", "limit", "notes"), [(10, None, 0), (20, None, 1), (None, 20, 0)]
)
def test_a_stored_policys_long_episode_is_noted_once(monkeypatch, capsys, length, limit, notes):
    monkeypatch.setattr(playing, "LONG_EPISODE", 10, raising=False)
    make_env = env_maker("tests.toys:Clock", {"limit": length}, time_limit=limit)
    list(playing.play(make_env, [(lambda *_: [0.0], 0)] * 2))
    assert capsys.readouterr().err.count("--max_episode_steps") == notes


def test_the_episode_of_random_actions_is_the_same_beside_any_seeds(tmp_path):
    played = []
    for width in (1, 2):
        Remembering.actions = []
        settings = SETTINGS | {"seeds": (0,), "max_steps": 5, "vmap_width": width}
        train(tmp_path / str(width), env_name=Remembering, **settings)
        played.append(Remembering.actions[-200:])
    assert played[0] == played[1]
