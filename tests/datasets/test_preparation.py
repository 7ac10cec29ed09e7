import dataclasses

import numpy as np
import pytest

from jaxrl import Spec, UserError
from jaxrl.datasets import preparation
from jaxrl.datasets.table import Table
from jaxrl.datasets.validation import validate
from jaxrl.types import ObservationPart
from tests.support import random_columns


def make(**changes):
    return validate(Table("data", "npz", random_columns() | changes), None)


def episodes_in(dataset):
    assert dataset.lengths.sum() == len(dataset.transitions.rewards)
    return set(dataset.transitions.rewards.tolist())


def test_splits_are_by_episode_and_nested():
    everything, held = map(episodes_in, preparation.split(make(), 0.2, None, seed=0))
    assert (len(everything), len(held), len(everything | held)) == (8, 2, 10)
    three, same = map(episodes_in, preparation.split(make(), 0.2, 3, seed=0))
    assert (len(three), same) == (3, held)
    assert three < episodes_in(preparation.split(make(), 0.2, 5, seed=0)[0]) < everything
    assert episodes_in(preparation.split(make(), 0.2, 3, seed=1)[0]) != three
    with pytest.raises(UserError, match=r"needs 9 .* has 10, of which .* holds out 2"):
        preparation.split(make(), 0.2, 9, seed=0)


def test_actions_are_scaled_by_the_action_space_and_clipping_is_reported():
    actions, notes = np.tile([[2, -3], [-1, 1], [0, 5], [3, 3]], (50, 1)), []
    spec = Spec.create(2, [-2, -3], [2, 5])
    scaled = preparation.transitions_for(make(actions=actions), spec, notes.append).actions
    assert scaled[:4].tolist() == [[1, -1], [-0.5, 0], [0, 1], [1, 0.5]]
    assert notes[0].startswith("12.5% of the action values")


def test_without_a_space_actions_keep_their_units():
    dataset = make(actions=np.tile([[10, 7], [30, 7]], (100, 1)))
    spec = preparation.own_spec(dataset, False, lambda _: None)
    scaled = preparation.transitions_for(dataset, spec, pytest.fail).actions
    assert scaled[:2].tolist() == [[-1, 0], [1, 0]]
    assert spec.to_env_units(scaled[:2]).tolist() == [[10, 7], [30, 7]]
    assert preparation.own_spec(make(), False, pytest.fail).action_high == (1, 1)


@pytest.mark.parametrize(
    ("spec", "changes", "message"),
    [
        (Spec.create(3, [-1, -1], [1, 1]), {}, r"\(2,\) and its actions \(2,\), where \(3,\) and"),
        (Spec.create(2, [-1], [1]), {}, r"its actions \(2,\), where \(2,\) and \(1,\)"),
        (Spec.discrete(2, 3), {"actions": np.arange(200) % 4}, "transition 3 is 3, .* 0 to 2"),
        (Spec.discrete(2, 3), {"actions": np.full(200, 0.5)}, "whole numbers"),
        (
            Spec.create((ObservationPart((), (3, 2)),), [-1, -1], [1, 1]),
            dict.fromkeys(("observations", "next_observations"), np.zeros((200, 2, 3))),
            r"\(2, 3\) .* where \(3, 2\)",
        ),
    ],
)
def test_a_misfit_shows_both_shapes(spec, changes, message):
    with pytest.raises(UserError, match=message):
        preparation.transitions_for(make(**changes), spec, pytest.fail)


def test_dict_observations_follow_the_environments_order():
    parts = (ObservationPart(("a",), (1,)), ObservationPart(("b",), (1,)))
    dataset = dataclasses.replace(make(), observation_parts=parts)
    spec = Spec.create(parts[::-1], [-1, -1], [1, 1])
    fitted = preparation.transitions_for(dataset, spec, pytest.fail)
    assert np.array_equal(fitted.next_observations[:, ::-1], dataset.transitions.next_observations)


def test_numbered_states_become_one_hot():
    states = np.arange(200) % 3
    spec = Spec.create((ObservationPart((), (), (0, 3)),), [-1, -1], [1, 1])
    dataset = make(observations=states, next_observations=states)
    fitted = preparation.transitions_for(dataset, spec, pytest.fail)
    assert fitted.observations[:3].tolist() == np.eye(3).tolist()


def test_a_constant_column_stays_finite():
    observations = np.float32([[100, 1], [100, 3]])
    spec = Spec.create(2, [-1], [1]).normalized_by(preparation.normalization_of(observations))
    np.testing.assert_allclose(spec.normalize(observations), [[0, -1 / 1.001], [0, 1 / 1.001]])
