"""What trying an environment out finds before training, and how faults in it are reported."""

import re
import sys
import types

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces, wrappers

from jaxrl import UserError
from jaxrl.compat.envs import make_env
from jaxrl.envs import EnvMaker, env_maker
from jaxrl.envs.vector import InProcess
from jaxrl.errors import describe
from tests.toys import Clock, Drift, Unrepeatable


def maker(factory):
    return EnvMaker("own:task", factory, 1, None)


def notes_of(env):
    notes = []
    env.try_out(notes.append)
    return notes


class NoisyPay(Drift):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, np.random.default_rng().normal(), *rest


class OwnGenerator(Drift):
    def __init__(self):
        super().__init__()
        self.np_random = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        return super().reset()


class GoalDrawnOnce(Drift):
    def __init__(self):
        super().__init__()
        self.goal = np.random.default_rng().normal()

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.goal, *rest


class GlobalGenerator(Drift):
    shared = np.random.RandomState()

    def reset(self, *, seed=None, options=None):
        self.shared.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        return super().step(action + self.shared.normal())


made_already = Clock()


def buried(wrapper):
    return lambda: wrappers.TimeLimit(wrapper(wrappers.OrderEnforcing(Drift())), 50)


@pytest.mark.parametrize(
    ("factory", "expected"),
    [
        (lambda: wrappers.NormalizeReward(Drift()), "NormalizeReward.*not the task's own"),
        (buried(wrappers.NormalizeReward), "NormalizeReward.*not the task's own"),
        (buried(wrappers.NormalizeObservation), "NormalizeObservation.*other inputs"),
        (Unrepeatable, "same seed and actions differ.*not repeat or resume exactly"),
        (NoisyPay, "same seed and actions differ"),
        (OwnGenerator, "same seed and actions differ"),
        (GoalDrawnOnce, "Two copies of the environment differ"),
        (GlobalGenerator, "share a random generator"),
        (lambda: made_already, "Make a new environment at each call"),
        (lambda: gymnasium.make("Taxi-v4"), "action mask is ignored"),
    ],
)
def test_what_would_spoil_results_gets_one_note(factory, expected):
    (note,) = notes_of(maker(factory))
    assert re.search(expected, note)


def frozen_statistics():
    env = wrappers.NormalizeObservation(Drift())
    env.update_running_mean = False
    return env


@pytest.mark.parametrize(
    "name",
    [
        *("Pendulum-v1", "CartPole-v1", "FrozenLake-v1", "Blackjack-v1", "HalfCheetah-v5"),
        *("cartpole-balance", "tests.toys:Drift", "tests.jax_toys:JaxDrift"),
        f"{__name__}:frozen_statistics",
    ],
)
def test_ordinary_environments_get_no_note(name):
    assert notes_of(env_maker(name)) == []


@pytest.fixture
def playground(monkeypatch):
    """A stand-in whose tasks, like Playground's, leave the config's action_repeat to a wrapper."""
    repeats = {"Push": 4, "Balance": 1}

    @jax.tree_util.register_static
    class Still:
        obs, reward, done, info, metrics = np.zeros(2), 1.0, 0, (), ()

        def replace(self, **changes):
            return self

    task = types.SimpleNamespace(action_size=1, reset=lambda key: Still(), step=lambda x, _: x)
    registry = types.SimpleNamespace(
        ALL_ENVS=list(repeats),
        load=lambda name, config_overrides: task,
        get_default_config=lambda name: {"episode_length": 8, "action_repeat": repeats[name]},
    )
    monkeypatch.setitem(sys.modules, "mujoco_playground", types.SimpleNamespace(registry=registry))


def test_a_playground_task_names_its_own_action_repeat(playground):
    (note,) = notes_of(env_maker("playground/Push"))
    assert "Give --action_repeat 4" in note
    assert notes_of(env_maker("playground/Push", action_repeat=4)) == []
    assert notes_of(env_maker("playground/Balance", action_repeat=2)) == []


def test_playgrounds_own_key_is_refused_unless_the_flag_applies_it(playground):
    with pytest.raises(UserError, match="Give --action_repeat 3 instead"):
        env_maker("playground/Balance", {"action_repeat": 3}).refuse_idle_arguments()
    env_maker("playground/Balance", {"action_repeat": 3}, 3).refuse_idle_arguments()


def reach():
    from dm_control import manipulation

    return manipulation.load("reach_site_features")


def test_a_composer_task_follows_from_its_seed():
    def opening(env, seed):
        return np.array([env.reset(seed), env.step(np.ones(env.spec.action_dim)).observation])

    first, second = (env_maker(f"{__name__}:reach")() for _ in range(2))
    expected = opening(first, 1)
    assert not np.array_equal(opening(second, 2), expected)
    np.testing.assert_array_equal(opening(second, 1), expected)


def test_clip_action_keeps_the_bounds_beneath_it():
    def clipped():
        return wrappers.ClipAction(gymnasium.make("Pendulum-v1"))

    for factory in (clipped, lambda: wrappers.TimeLimit(wrappers.ClipAction(clipped()), 5)):
        spec = maker(factory).try_out().spec
        assert (spec.action_low, spec.action_high) == ((-2,), (2,))
    narrowed = maker(lambda: wrappers.TransformAction(clipped(), abs, spaces.Box(0, 1, (1,))))
    assert narrowed.try_out().spec.action_high == (1,)
    with pytest.raises(UserError, match=r"TransformAction changes them.*Remove ClipAction"):
        maker(lambda: wrappers.TransformAction(clipped(), lambda x: x / 9, None))()


class NoSeed(Clock):
    def reset(self):
        return super().reset()[0]


class NoInfo(Drift):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class FourValues(Drift):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class OldSpaces(Drift):
    action_space = type("Box", (), {"__module__": "gym.spaces.box"})()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("cls", "sign"),
    [
        (NoSeed, "takes no 'seed'"),
        (NoInfo, "returns no info"),
        (FourValues, "returns four values"),
    ],
)
def test_the_old_interface_is_named_even_beneath_wrappers(cls, sign):
    registered = gymnasium.envs.registration.EnvSpec("Old-v0", cls, max_episode_steps=5)
    for factory in (cls, lambda: gymnasium.make(registered)):
        with pytest.raises(
            UserError, match=f"{cls.__name__} .* before Gym 0.26.*{sign}.*must return"
        ):
            maker(factory).try_out()


class Blind(Drift):
    @property
    def observation_space(self):
        raise LookupError


def test_a_fault_in_the_spaces_is_no_traceback():
    with pytest.raises(UserError, match=r"Cannot make .*LookupError .*: raise LookupError"):
        maker(Blind).try_out()


def test_the_object_api_gives_the_notes_once(capsys):
    make_env("tests.toys:Unrepeatable", 0, num_envs=2)
    make_env("tests.toys:Unrepeatable", 0, num_envs=2, eval_episodes=1)
    assert capsys.readouterr().err.count("same seed and actions differ") == 1


def test_old_spaces_are_named():
    with pytest.raises(UserError, match=r"old package gym.*shimmy"):
        maker(OldSpaces)()


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: env_maker(made_already),
        lambda: env_maker(f"{__name__}:made_already"),
    ],
)
def test_an_environment_is_no_maker(attempt):
    with pytest.raises(UserError, match=r"each seed needs one of its own.*id.*class.*function"):
        attempt()


def test_a_vector_of_environments_is_refused():
    with pytest.raises(UserError, match=r"vector of 2.*--num_envs"):
        maker(lambda: gymnasium.make_vec("CartPole-v1", 2, vectorization_mode="sync"))()


class Fussy(Drift):
    def __init__(self, doors=1):
        super().__init__()
        if not doors:
            raise AssertionError

    def step(self, action):
        raise NotImplementedError


def line_of(code):
    with open(__file__) as file:
        number = [line.strip() for line in file].index(code) + 1
    return f"({__file__}, line {number}: {code})"


def test_an_exception_without_a_message_gives_the_users_line():
    with pytest.raises(UserError) as refusal:
        maker(lambda: Fussy(doors=0))()
    assert str(refusal.value).endswith(f"AssertionError {line_of('raise AssertionError')}")

    envs, index = InProcess(maker(Fussy)().spec, 1), np.array([0])
    envs.assign(0, maker(Fussy))
    envs.reset(index, index)
    envs.send(index, np.zeros((1, 2)))
    place = line_of("raise NotImplementedError")
    assert envs.receive().crashes[0].reason == f"raised NotImplementedError {place}"


def test_the_place_is_the_users_and_stays_on_the_first_line():
    with pytest.raises(AssertionError) as caught:
        np.testing.assert_array_equal(1, 2)
    place = line_of("np.testing.assert_array_equal(1, 2)")
    assert describe(caught.value).splitlines()[0] == f"AssertionError: Arrays are not equal {place}"


def test_a_librarys_error_gets_a_place_only_without_a_message():
    with pytest.raises(NotImplementedError) as silent:
        gymnasium.Env().step(0)
    with pytest.raises(gymnasium.error.Error) as spoken:
        gymnasium.spec("Nothing-v0")
    silent, spoken = (x.value.with_traceback(x.tb.tb_next) for x in (silent, spoken))
    assert re.search(r"core.py, line \d+: raise NotImplementedError\)$", describe(silent))
    assert describe(spoken) == f"{type(spoken).__name__}: {spoken}"
