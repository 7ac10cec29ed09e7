"""Dicts of actions and several choices at once, from training to datasets and back."""

import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import UserError
from jaxrl.config.commands import EvaluateSettings, RecordSettings
from jaxrl.datasets import preparation, read_dataset
from jaxrl.envs import env_maker
from jaxrl.policies.recording import record
from jaxrl.policies.scoring import evaluate
from tests.support import random_columns, save_npz, train, transitions
from tests.toys import Drift

SPACES = {
    "driving": spaces.Dict(steer=spaces.Box(-1, 1, (1,)), pedal=spaces.Box(0, 5, (1,))),
    "renamed": spaces.Dict(left=spaces.Box(0, 5, (1,)), right=spaces.Box(-1, 1, (1,))),
    "levers": spaces.MultiDiscrete([3, 2]),
    "swapped": spaces.MultiDiscrete([2, 3]),
    "buttons": spaces.MultiBinary(3),
    "dial": spaces.Box(-2, 2, (1,), np.int64),
    "pair": spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary(2)]),
}
NAME = f"{__name__}:Strict"


class Strict(Drift):
    """Pays 2 at each of five steps, and refuses an action outside its space."""

    def __init__(self, space):
        super().__init__()
        self.action_space = SPACES[space]

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(np.zeros(2))[0], 2.0, False, self.time == 5, {}


def spec_for(space):
    return env_maker(NAME, {"space": space})().spec


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "space"), [("sac", "driving"), ("dqn", "levers")])
def test_a_policy_is_trained_loaded_exported_scored_and_recorded(folder, tmp_path, algo, space):
    results = train(folder, algo=algo, env_name=NAME, env_kwargs={"space": space}, max_steps=100)
    assert [run.series("return")[100] for run in results.runs.values()] == [10, 10]
    exported = jaxrl.export_policy(jaxrl.load_policy(folder, 0), tmp_path / "policy.safetensors")
    assert SPACES[space].contains(jaxrl.load_policy(exported)(np.zeros(2)))
    (row,) = evaluate(str(exported), EvaluateSettings(env_name=NAME, episodes=1))
    assert row["return"] == 10

    path = record(str(tmp_path / "data"), RecordSettings(run=str(folder), replay=True, seeds=(0,)))
    dataset = read_dataset(str(path))
    rows = preparation.transitions_for(dataset, spec_for(space), pytest.fail)
    np.testing.assert_allclose(rows.actions, transitions(folder, 0)["actions"], atol=1e-6)
    if space == "levers":
        other = EvaluateSettings(env_name=NAME, env_kwargs={"space": "swapped"})
        with pytest.raises(UserError, match=r"acts in MultiDiscrete\(\[3 2\]\), but"):
            next(evaluate(str(exported), other))
    else:
        with pytest.raises(UserError, match=r"the parts.*pedal.*where.*left"):
            preparation.transitions_for(dataset, spec_for("renamed"), pytest.fail)


@pytest.mark.parametrize("space", ["buttons", "dial", "pair"])
def test_a_recorded_dataset_declares_the_environments_space(tmp_path, space):
    import minari

    settings = RecordSettings(env_name=NAME, env_kwargs={"space": space}, episodes=2)
    path = record(str(tmp_path / "data"), settings)
    assert minari.MinariDataset(path / "data").action_space == SPACES[space]
    dataset = read_dataset(str(path))
    assert dataset.spec == spec_for(space)
    rows = preparation.transitions_for(dataset, dataset.spec, pytest.fail)
    assert rows.actions.sum(1).tolist() == [1] * 10


def test_a_file_with_a_combination_that_does_not_exist_is_refused(tmp_path):
    columns = random_columns(episodes=1, length=3) | {"actions": np.array([[0, 1], [2, 0], [2, 2]])}
    dataset = read_dataset(str(save_npz(tmp_path / "data.npz", columns)))
    with pytest.raises(UserError, match=r"transition 2 is \[2.0, 2.0\].*from 0 to 2, 0 to 1"):
        preparation.transitions_for(dataset, spec_for("levers"), pytest.fail)
