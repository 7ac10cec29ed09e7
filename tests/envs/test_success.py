"""An episode counts as a success if any of its steps was one."""

import types

import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.compat.envs import evaluate, make_env
from jaxrl.envs import env_maker
from jaxrl.policies import playing
from jaxrl.training.evaluators.base import own_metrics
from tests.jax_toys import JaxClock
from tests.support import train
from tests.toys import Clock


class Passing(Clock):
    """Episodes of five steps. The first succeeds at its third step only, and the next never."""

    def __init__(self, info=lambda flag: {"success": flag}):
        super().__init__(limit=5)
        self.info, self.episodes = info, 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)

    def step(self, action):
        return *super().step(action)[:4], self.info(self.time == 3 and self.episodes == 1)


class JaxPassing(JaxClock):
    def metrics(self, state):
        return {"success": state == 3, "is_success": state == 9, "time": jnp.float32(state)}


def scores(name, action_repeat, **kwargs):
    make, metrics = env_maker(f"{__name__}:{name}", kwargs, action_repeat), []
    list(playing.play(make, [(lambda *_: np.zeros(1), 0)] * 2, hear=metrics.append))
    return own_metrics(metrics)


@pytest.mark.parametrize("action_repeat", [1, 2])
@pytest.mark.parametrize("key", ["success", "is_success"])
@pytest.mark.parametrize("form", [bool, np.float32, np.atleast_1d])
def test_success_at_any_step(key, form, action_repeat):
    expected = {f"env/{key}": 0.5, f"env/{key}_at_end": 0}
    assert scores("Passing", action_repeat, info=lambda x: {key: form(x)}) == expected
    assert scores("Passing", action_repeat, info=lambda x: {"metrics": {key: form(x)}}) == expected


def test_an_episode_that_never_gives_the_flag_has_failed():
    only_when_true = scores("Passing", 1, info=lambda flag: {"success": True} if flag else {})
    assert only_when_true == {"env/success": 0.5}


@pytest.mark.parametrize("info", [{}, {"success": None}, {"success": "no"}, {"success": [1, 0]}])
def test_what_is_no_flag_is_not_logged(info):
    assert scores("Passing", 1, info=lambda flag: info) == {}


IN_JAX = {"success": 1, "success_at_end": 0, "is_success": 0, "is_success_at_end": 0, "time": 5}


@pytest.mark.parametrize("action_repeat", [1, 2])
def test_success_at_any_step_in_jax(action_repeat):
    assert scores("JaxPassing", action_repeat) == {f"env/{k}": x for k, x in IN_JAX.items()}


def test_an_evaluation_in_jax_logs_it(folder):
    results = train(folder, env_name=f"{__name__}:JaxPassing", max_steps=5, eval_interval=5)
    assert {name: results.runs[0].series(f"env/{name}")[5] for name in IN_JAX} == IN_JAX


def test_a_folder_that_logged_only_the_last_step_is_told_of_the_change(folder, capsys):
    settings = {"env_name": f"{__name__}:JaxPassing", "eval_interval": 5}
    for steps in (5, 10):
        train(folder, **settings, max_steps=steps)
    assert "earlier meaning" not in capsys.readouterr().err
    log = folder / "seed_0" / "metrics.jsonl"
    log.write_text(log.read_text().replace("is_success_at_end", "other"))
    train(folder, **settings, max_steps=15)
    assert "env/is_success of seed 0 read an episode's last step" in capsys.readouterr().err


def test_the_object_api_gives_each_seeds_share():
    agent = types.SimpleNamespace(sample_actions=lambda seen, temperature: np.zeros_like(seen))
    scored = evaluate(agent, make_env(f"{__name__}:Passing", 0, num_envs=2), num_episodes=4)
    assert scored["success"].tolist() == [0.25, 0.25]
    plain = make_env("tests.toys:Drift", 0)
    assert evaluate(agent, plain, num_episodes=1).keys() == {"return", "length"}
