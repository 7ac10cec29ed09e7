import dataclasses
import json

import numpy as np
import pytest
from gymnasium import spaces

from jaxrl import Spec, UserError
from jaxrl.envs import env_maker
from jaxrl.spaces import spec_of

VECTOR = spaces.Box(-1, 1, (2,))


def test_actions_are_scaled_to_the_box():
    spec = spec_of(VECTOR, spaces.Box(np.float32([0, -3]), np.float32([1, 5])))
    actions = np.array([[0, 0], [-1, 1], [2, -2]])
    np.testing.assert_array_equal(spec.to_env_units(actions), [[0.5, 1], [0, 5], [1, -3]])


def test_actions_keep_the_shape_of_their_box():
    assert spec_of(VECTOR, spaces.Box(0, 1, (2, 3))).to_env_units(np.zeros(6)).shape == (2, 3)


@pytest.mark.parametrize("order", [1, -1])
def test_nested_observations_flatten_to_float32_in_a_stable_order(order):
    members = [
        ("a", spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(0, 9, ())])),
        ("b", spaces.Box(0, 9, (2, 2), np.float64)),
    ]
    spec = spec_of(spaces.Dict(members[::order]), VECTOR)
    for flatten in (spec.flatten, spec.flatten_one):
        flat = flatten({"b": np.array([[5.0, 6], [7, 8]]), "a": (2, 4.0)})
        assert flat.dtype == np.float32
        assert flat.tolist() == [0, 1, 0, 4, 5, 6, 7, 8]
        with pytest.raises(ValueError, match="not"):
            flatten({"b": np.zeros(3), "a": (2, 4.0)})
    assert Spec.from_json(json.loads(json.dumps(dataclasses.asdict(spec)))) == spec


def test_discrete_actions_are_one_hot_to_agents():
    spec = spec_of(VECTOR, spaces.Discrete(3, start=-1))
    assert spec.from_env_units(np.array([1, -1])).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert spec.to_env_units(np.eye(3)).tolist() == [-1, 0, 1]
    assert Spec.from_json(json.loads(json.dumps(dataclasses.asdict(spec)))) == spec
    env = env_maker("CartPole-v1")()
    env.reset(0)
    assert env.step(np.float32([0, 1])).observation[1] > 0.1  # pushed to the right


def test_other_actions_are_refused_with_what_would_work():
    with pytest.raises(UserError, match=r"MultiDiscrete.*Box of floats"):
        spec_of(VECTOR, spaces.MultiDiscrete([2, 2]))


@pytest.mark.parametrize(
    ("name", "repeat", "limit", "steps"),
    [("Pendulum-v1", 1, None, 200), ("cheetah-run", 3, None, 334), ("Pendulum-v1", 2, 50, 25)],
)
def test_the_time_limit_is_known(name, repeat, limit, steps):
    assert env_maker(name, None, repeat, limit).try_out()[1] == steps


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_unbounded_actions_are_refused_with_what_would_work(bound):
    with pytest.raises(UserError, match=r"unbounded.*finite bounds"):
        spec_of(VECTOR, spaces.Box(-bound, bound, (1,)))
