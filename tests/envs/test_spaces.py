import dataclasses
import json

import numpy as np
import pytest
from gymnasium import spaces

from jaxrl import Spec, UserError
from jaxrl.envs import env_maker
from jaxrl.spaces import action_space_of, spec_of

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


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Text(3), r"No agent can act in Text.*Use Box"),
        (spaces.Dict(), "No agent can act"),
        (spaces.Tuple([VECTOR, spaces.Discrete(2)]), "mixes discrete and continuous"),
        (spaces.Dict(push=spaces.Box(0, np.inf, (1,))), "unbounded"),
        (spaces.MultiDiscrete([10] * 5), "100,000 combinations.*at most 4,096"),
        (spaces.Box(0, 9, (100, 100), np.uint8), r"1.00e\+10000 combinations"),
        (spaces.Box(-np.inf, np.inf, (1,), np.int64), r"1.84e\+19 combinations"),
    ],
)
def test_other_actions_are_refused_with_what_would_work(space, message):
    with pytest.raises(UserError, match=message):
        spec_of(VECTOR, space)


DRIVING = spaces.Dict(steer=spaces.Box(-1, 1, ()), pedals=spaces.Box(0, 0.1, (2,), np.float64))


@pytest.mark.parametrize(
    ("space", "action_dim"),
    [
        (spaces.MultiDiscrete([3, 2]), 6),
        (spaces.MultiDiscrete([[2], [3]], np.int32, start=[[-1], [5]]), 6),
        (spaces.MultiBinary(3), 8),
        (spaces.MultiBinary([2, 2]), 16),
        (spaces.Box(-2, 2, (1,), np.int64), 5),
        (spaces.Box(1, 3, (), np.uint8), 3),
        (spaces.Box(0, 1, (2,), np.bool_), 4),
        (spaces.Tuple([spaces.Discrete(3, start=1), spaces.Dict(fire=spaces.MultiBinary(2))]), 12),
        (DRIVING, 3),
        (spaces.Tuple([DRIVING, spaces.Box(2, 4, (2, 2))]), 7),
    ],
)
def test_every_action_of_an_agent_is_a_member_of_the_space_and_converts_back(space, action_dim):
    spec = spec_of(VECTOR, space)
    assert spec.action_dim == action_dim
    assert Spec.from_json(json.loads(json.dumps(dataclasses.asdict(spec)))) == spec
    assert action_space_of(spec) == space
    actions = np.eye(action_dim) if spec.is_discrete else 2 * np.eye(action_dim) - 1
    for action in actions:
        assert space.contains(spec.to_action_space(np.asarray(spec.to_env_units(action))))
    joined = spec.from_action_space(spec.to_action_space(spec.to_env_units(actions)))
    np.testing.assert_array_equal(spec.from_env_units(joined), actions)


def test_the_order_of_combinations_and_of_parts_is_fixed():
    spec = spec_of(VECTOR, spaces.MultiDiscrete([2, 2], start=[0, 5]))
    assert spec.to_env_units(np.eye(4)).tolist() == [[0, 5], [0, 6], [1, 5], [1, 6]]
    assert not spec.from_env_units(np.array([[0, 7], [-1, 5], [0.5, 5]])).any()
    spec = spec_of(VECTOR, DRIVING)
    action = spec.to_action_space(spec.to_env_units(np.array([-1, 1, 0.5])))
    assert (action["pedals"].tolist(), action["steer"]) == ([0, 0.1], 0.5)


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
