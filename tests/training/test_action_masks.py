"""DQN keeps to an environment's action mask, wherever it acts or bootstraps."""

import json

import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import Spec, UserError
from jaxrl.agents import DQN
from jaxrl.config import load_config
from jaxrl.config.commands import EvaluateSettings, RecordSettings
from jaxrl.datasets import read_dataset
from jaxrl.envs import env_maker
from jaxrl.launch.experiment import Experiment
from jaxrl.policies.recording import record
from jaxrl.policies.scoring import evaluate
from jaxrl.types import masks
from tests.support import (
    TINY,
    assert_same_outcome,
    random_columns,
    save_npz,
    train,
    transitions,
)
from tests.toys import Drift

NAME = f"{__name__}:Doors"
MASKED = {"algo": "dqn", "env_name": NAME}


class Doors(Drift):
    """Two of four doors are open at each of seven steps. A closed one costs 1, or raises."""

    action_space = spaces.Discrete(4, start=1)

    def __init__(self, strict=True, where="info"):
        super().__init__()
        self.strict, self.where = strict, where
        if where == "observation":
            self.observation_space = spaces.Dict(
                place=self.observation_space, action_mask=spaces.MultiBinary(4)
            )
        if where == "method":
            self.action_masks = lambda: self.open

    def shown(self, observation):
        self.open = self.np_random.permutation([0, 0, 1, 1]) * (self.time < 7)
        if self.where == "observation":
            return {"place": observation, "action_mask": self.open}, {}
        return observation, {"action_mask": self.open} if self.where == "info" else {}

    def reset(self, *, seed=None, options=None):
        return self.shown(super().reset(seed=seed)[0])

    def step(self, action):
        is_closed = not self.open[action - 1]
        if is_closed and self.strict:
            raise ValueError("that door is closed")
        observation, info = self.shown(super().step(np.zeros(2))[0])
        return observation, -float(is_closed), False, self.time == 7, info


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masks") / "out"
    return folder, train(folder, **MASKED, max_steps=200)


@pytest.mark.slow
def test_warm_up_exploration_and_evaluation_take_only_legal_actions(trained):
    folder, results = trained
    assert [run.series("return")[200] for run in results.runs.values()] == [0, 0]
    rows = transitions(folder, 0)
    assert (rows["actions"] * rows["observations"][:, 2:]).sum() == 200
    assert rows["actions"].any(0).all()


def test_it_resumes_exactly(trained, folder, capsys):
    train(folder, **MASKED, max_steps=100)
    train(folder, **MASKED, max_steps=200)
    assert_same_outcome(folder, trained[0])
    assert "mask" not in capsys.readouterr().err


def test_a_loaded_policy_needs_the_mask_and_keeps_to_it(trained, tmp_path):
    path = jaxrl.export_policy(jaxrl.load_policy(trained[0], 0), tmp_path / "policy.safetensors")
    policy = jaxrl.load_policy(path)
    assert policy(np.zeros((4, 2)), np.eye(4)).tolist() == [1, 2, 3, 4]
    assert policy(np.zeros(2), [False, False, True, False]) == 3
    with pytest.warns(UserWarning, match=r"policy\(observation, info"):
        assert policy(np.zeros(2)) == policy(np.zeros(2), np.ones(4))
    with pytest.raises(UserError, match=r"shape \(3,\), but must have \(4,\)"):
        policy(np.zeros(2), np.ones(3))
    assert next(evaluate(str(path), EvaluateSettings(env_name=NAME, episodes=2)))["return"] == 0


@pytest.mark.parametrize(
    "how", [{"replay": True}, {"env_name": NAME, "epsilon": 0.5, "explore": True, "episodes": 3}]
)
def test_a_recording_has_legal_actions_and_the_environments_own_observations(trained, folder, how):
    dataset = read_dataset(str(record(str(folder), RecordSettings(run=str(trained[0]), **how))))
    assert dataset.spec == env_maker(NAME)().spec
    assert not dataset.returns.any()


@pytest.mark.parametrize("double", [True, False])
def test_the_target_takes_the_best_legal_action(double):
    spec = masks.with_mask(Spec.discrete(2, 4))
    agent = DQN(hidden_dims=(8,), action_mask=True, double=double, discount=0.5)
    state = agent.init(jax.random.key(0), spec)
    legal = (np.arange(1, 16)[:, None] >> np.arange(4)[None]) % 2 > 0
    following = np.hstack([np.ones((15, 2)), legal], dtype=np.float32)
    batch = spec.blank_batch(15)._replace(next_observations=following, masks=np.ones(15))
    q = np.asarray(state["critic"](following))
    expected = 0.5 * np.where(legal, q, -np.inf).max(1)
    assert (expected < 0.5 * q.max(1)).any()
    np.testing.assert_allclose(agent.critic_target(state, batch), expected, atol=1e-6)


def test_exploration_is_uniform_over_the_legal_actions():
    agent = DQN(hidden_dims=(8,), action_mask=True, epsilon=1.0)
    state = agent.init(jax.random.key(0), masks.with_mask(Spec.discrete(2, 4)))
    observations = np.tile(np.float32([0, 0, 1, 0, 1, 0]), (4000, 1))
    shares = np.asarray(agent.explore(state, observations, jax.random.key(1))).mean(0)
    assert shares[[1, 3]].tolist() == [0, 0]
    assert shares[0] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("where", ["info", "observation", "method"])
def test_each_usual_place_of_a_mask_is_found(where):
    env, own = env_maker(NAME, {"where": where}).with_any_mask()(), Doors(where=where)
    own.reset(seed=3)
    assert env.reset(3)[-4:].tolist() == own.open.tolist()


def experiment(**changes):
    return Experiment.create(
        load_config(TINY, MASKED | {"env_kwargs": {"strict": False}} | changes)
    )


def test_a_mask_that_is_not_used_is_noted(tmp_path):
    data = save_npz(tmp_path / "data.npz", random_columns() | {"actions": np.ones(200, int)})
    for unmasked in (experiment(action_mask=False), experiment(prefill=data)):
        (note,) = unmasked.env_caveats
        assert "action mask is ignored" in note
        assert unmasked.spec.observation_dim == 2
    assert experiment().env_caveats == ()
    (note,) = experiment(action_repeat=2).env_caveats
    assert "repeated even if" in note


def test_an_environment_without_a_mask_is_left_as_it_is():
    plain = experiment(env_kwargs={"strict": False, "where": "nowhere"})
    assert (plain.spec.observation_dim, plain.agent.action_mask, plain.env_caveats) == (2, None, ())
    with pytest.raises(UserError, match="action_mask is True, but"):
        experiment(env_kwargs={"strict": False, "where": "nowhere"}, action_mask=True)


def test_a_folder_from_before_masks_goes_on_without_them(folder, tmp_path, capsys):
    lenient = MASKED | {"env_kwargs": {"strict": False}}
    train(folder, **lenient, action_mask=False, max_steps=10)
    stored = json.loads((folder / "config.json").read_text())
    del stored["defaults_edition"], stored["hyperparameters"]["action_mask"]
    del stored["spec"]["has_action_mask"], stored["spec"]["action_parts"]
    (folder / "config.json").write_text(json.dumps(stored))
    capsys.readouterr()
    train(folder, **lenient, max_steps=15)
    assert "action mask is ignored" in capsys.readouterr().err
    assert transitions(folder, 0)["observations"].shape == (15, 2)
    with pytest.raises(UserError, match=r"Give --config.action_mask=False"):
        train(tmp_path / "next", **lenient, init_from=folder, action_mask=True)
    train(tmp_path / "next", **lenient, init_from=folder, max_steps=5)
    assert transitions(tmp_path / "next", 0)["observations"].shape == (5, 2)
