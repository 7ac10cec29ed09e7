import gymnasium
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.envs import env_maker
from jaxrl.envs.pixels import Pixels
from jaxrl.envs.registry import is_built_in
from jaxrl.jobs.data import _task
from tests import support

LOW, HIGH = np.float32([0, -2, 1, -1, 5]), np.float32([1, 2, 4, 0, 9])
ECHO = f"scrambled/{__name__}:Echo"


class Echo(gymnasium.Env):
    """Starts at the unit vector that the seed numbers, and then shows each action."""

    observation_space = gymnasium.spaces.Box(-9, 9, (5,))
    action_space = gymnasium.spaces.Box(LOW, HIGH)

    def reset(self, *, seed=None, options=None):
        return np.eye(5)[seed], {}

    def step(self, action):
        return action, 0.0, False, False, {}


def mixing_of(**kwargs):
    env = env_maker(ECHO, kwargs)()
    return np.stack([env.reset(seed) for seed in range(5)], axis=1)


def shuffle_of(**kwargs):
    """The matrix from the agent's action to the environment's, both in [-1, 1]."""
    env = env_maker(ECHO, {"scramble_observations": "keep", **kwargs})()
    env.reset(0)
    taken = np.stack([env.step(action).observation for action in np.eye(5, dtype=np.float32)])
    return (2 * (taken - LOW) / (HIGH - LOW) - 1).T


def is_signed_permutation(matrix):
    return np.isin(matrix, (-1, 0, 1)).all() and (matrix @ matrix.T == np.eye(len(matrix))).all()


def test_a_variant_is_an_orthogonal_mixing_that_follows_from_its_number():
    first, again, second = (mixing_of(scramble=k) for k in (1, 1, 2))
    np.testing.assert_allclose(first @ first.T, np.eye(5), atol=1e-6)
    assert (first != 0).all()
    assert (first == again).all()
    assert (first != second).all()
    assert is_signed_permutation(mixing_of(scramble=1, scramble_observations="permute"))
    assert (mixing_of(scramble_observations="keep") == np.eye(5)).all()


def test_no_direction_is_favoured_among_the_variants():
    mean = np.mean([mixing_of(scramble=k) for k in range(200)], axis=0)
    assert np.abs(mean).max() < 4 * np.sqrt(1 / 5 / 200)


def test_actions_are_reordered_and_mirrored_within_their_bounds():
    shuffles = np.stack([shuffle_of(scramble=k) for k in range(40)])
    assert all(map(is_signed_permutation, shuffles))
    assert (shuffles != 0).any(0).all()
    assert shuffles.min() == -1
    assert (shuffle_of(scramble_actions=False) == np.eye(5)).all()


@pytest.mark.parametrize(
    ("name", "kwargs"), [("Pendulum-v1", {"g": 5.0}), ("cartpole-swingup", {})]
)
def test_a_variant_has_the_rewards_of_the_task_itself(name, kwargs):
    make_env = env_maker(f"scrambled/{name}", {"scramble_actions": False, **kwargs}, 2, 9)
    assert is_built_in(make_env)
    plain, variant = env_maker(name, kwargs, 2, 9)(), make_env.changed({"scramble": 3})()
    plain.reset(7), variant.reset(7)
    for action in np.linspace(-1, 1, 5, dtype=np.float32)[:, None]:
        theirs, ours = plain.step(action), variant.step(action)
        assert ours[1:] == theirs[1:]
        assert (ours.observation != theirs.observation).all()
        assert np.linalg.norm(ours.observation) == pytest.approx(np.linalg.norm(theirs.observation))
    assert ours.done


def test_a_mask_is_renumbered_with_its_actions():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    env = env_maker(f"scrambled/{taxi}", {"scramble_observations": "keep"}).with_any_mask()()
    for seed in range(10):
        for action in np.eye(6, dtype=np.float32):
            before = env.reset(seed)
            changes_the_state = (env.step(action).observation != before).any()
            assert changes_the_state == before[-6:] @ action


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("scrambled/Pendulum-v1", {"kwargs": {"scrambled": 1}}, "Did you mean 'scramble'"),
        ("scrambled/Pendulum-v1", {"kwargs": {"scramble": -1}}, "between 0 and"),
        ("scrambled/Pendulum-v1", {"kwargs": {"scramble_observations": "mix"}}, "'rotate'"),
        ("scrambled/Pendulum-v1", {"pixels": Pixels()}, "Leave out --pixels"),
        ("scrambled/Pendulum-v1", {"keep_structure": True}, "Leave out --keep_structure"),
        ("scrambled/Pendulm-v1", {}, "Did you mean 'Pendulum-v1'"),
        ("scramble/Pendulum-v1", {}, "Did you mean 'scrambled/Pendulum-v1'"),
        ("scrambled/scrambled/Pendulum-v1", {}, "Leave out one"),
        ("scrambled/sokoban", {}, "written in JAX"),
    ],
)
def test_mistakes_are_named(name, arguments, message):
    with pytest.raises(UserError, match=message):
        env_maker(name, **arguments).try_out()


def test_data_from_the_plain_task_do_not_pass_for_a_variants():
    assert _task("gymnax/Pendulum-v1") == _task("Pendulum-v1") != _task("scrambled/Pendulum-v1")


def test_a_run_resumes_exactly_with_simulators_in_other_processes(tmp_path):
    task = {"env_name": "scrambled/tests.toys:Drift", "env_kwargs": {"scramble": 3}}
    support.train(tmp_path / "whole", **task)
    support.train(tmp_path / "parts", max_steps=100, **task)
    support.train(tmp_path / "parts", env_workers=1, **task)
    support.assert_same_outcome(tmp_path / "whole", tmp_path / "parts")
