"""Checks the whole way from a study of experts to a regressor's zero-shot returns."""

import json
import shutil

import gymnasium
import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UserError, cli, grid
from jaxrl.buffers.samplers import Available, ByTask
from jaxrl.datasets import read_dataset
from jaxrl.regression.data import Split
from tests.studies.test_running import train_here
from tests.support import assert_same_outcome, train

GAINS = tuple(np.linspace(-0.8, 0.8, 9).round(1).tolist())
ENV = f"{__name__}:Follow"
SMALL = {
    "embedding_dims": (8,),
    "width": 16,
    "learning_rate": 3e-3,
    "batch_size": 56,
    "seeds": (0, 1),
    "max_steps": 600,
    "validation_interval": 50,
    "log_interval": 50,
    "eval_interval": 300,
    "eval_episodes": 2,
    "vmap_width": 2,
    "workers": 0,
    "tqdm": False,
}


class Follow(gymnasium.Env):
    """The best action is `gain` times the observation."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, gain, steps=10):
        self.gain, self.steps = gain, steps

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, self.np_random.uniform(-1, 1, 1)
        return self.cue, {}

    def step(self, action):
        reward = -abs(action[0] - self.gain * self.cue[0])
        self.time, self.cue = self.time + 1, self.np_random.uniform(-1, 1, 1)
        return self.cue, reward, False, self.time == self.steps, {}


EXPERTS = {"algo": "ddpg", "env_name": ENV, "hidden_dims": (32,), "discount": 0.5, "seeds": (0,)}
EXPERTS |= {"actor_lr": 3e-3, "critic_lr": 1e-2, "batch_size": 32, "max_steps": 1000}
EXPERTS |= {"start_training": 200, "eval_interval": 500, "checkpoint_freq": 0, "vmap_width": 3}
EXPERTS |= {"eval_env_kwargs": {"steps": 5}}  # a family's tasks must not pick these up


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    root = tmp_path_factory.mktemp("regression")
    train_here(root / "experts", env_kwargs={"gain": grid(*GAINS), "steps": 10}, **EXPERTS)
    assert cli.main(["record", str(root / "family"), f"--run={root}/experts", "--episodes=20"]) == 0
    return root / "family"


def regress(folder, family, algo="hyperzero", **changes):
    return jaxrl.train(SMALL, algo=algo, family=family, save_dir=folder, **changes)


@pytest.mark.slow
def test_experts_that_shared_stacks_equal_separate_runs_and_are_recorded_with_values(
    family, folder
):
    train(folder, env_kwargs={"gain": GAINS[4], "steps": 10}, **EXPERTS)
    (point,) = (family.parent / "experts").glob("*/*gain=0")
    assert_same_outcome(point, folder, seeds=[0])
    task = json.loads((family / "family.json").read_text())["tasks"][4]
    assert (task["parameters"], task["discount"]) == ({"gain": 0, "steps": 10}, 0.5)
    rows, expert = np.load(family / "task_4.npz"), jaxrl.load_policy(folder)
    np.testing.assert_allclose(expert(rows["observations"]), rows["actions"], atol=1e-6)
    values = expert.state["critic"](rows["observations"], rows["actions"])[0]
    np.testing.assert_allclose(values, rows["values"], atol=1e-5)
    assert read_dataset(family / "task_4.npz").summary()["episodes"] == 20


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["hyperzero", "conditioned_mlp", "maml"])
def test_each_regressor_resumes_exactly_and_acts_well_on_unseen_tasks(
    tmp_path, family, algo, capsys
):
    results = regress(tmp_path / algo, family, algo)
    for stop in (230, 600):
        regress(tmp_path / "resumed", family, algo, max_steps=stop, seeds=(1, 0))
    assert_same_outcome(tmp_path / algo, tmp_path / "resumed")

    steps, losses = results.curves("validation_action_loss")
    best = jaxrl.load_policy(tmp_path / algo, 1, best="action")
    assert best.step == steps[losses[1].argmin()] == results.curves("best_action_step")[1][1, -1]
    (test,) = Split.draw(len(GAINS), 0.15, 0.15, seed=0).test
    actions = best({"gain": [GAINS[test]] * 2, "observation": [[-0.7], [0.7]]})
    np.testing.assert_allclose(actions[:, 0], GAINS[test] * np.array([-0.7, 0.7]), atol=0.1)
    assert results.returns[:, -1].min() > -1

    capsys.readouterr()
    assert cli.main(["regress", "--compare", str(tmp_path / algo), "--json"]) == 0
    table = json.loads(capsys.readouterr().out)
    assert table["tasks"] == [f"gain={GAINS[test]:g}, steps=10"]
    assert len(table["returns"]) == 3 + (algo == "maml")
    own, near = (
        table["returns"][x] for x in ("the task's own expert", "nearest training task's expert")
    )
    assert min(own + table["returns"][algo]) > near[0]


def test_the_split_is_by_task_and_a_batch_has_as_many_rows_of_each():
    split = Split.draw(20, 0.15, 0.2, seed=3)
    assert (sorted(n for x in split for n in x), list(map(len, split))) == (
        [*range(20)],
        [13, 3, 4],
    )
    assert list(map(len, Split.draw(3, 0.15, 0.15, seed=0))) == [1, 1, 1]
    available = Available(dataset=np.float32([1, 3, 2]))
    drawn = ByTask().draw(None, jax.random.key(0), 150, available, 0).dataset
    assert [set(x.tolist()) for x in drawn] == [{0}, {1, 2, 3}, {4, 5}]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": "gian"}, "Did you mean 'gain'"),
        ({"inputs": "rew"}, "Unknown task parameter 'speed'"),
        ({"test_fraction": 0.9}, "each need one"),
        ({"validation_fraction": 0}, "each need one"),
        ({"env_name": "cheetah-run"}, "no part in a regression"),
    ],
)
def test_a_mistake_is_named_before_there_is_a_folder(folder, family, changes, message):
    with pytest.raises(UserError, match=message):
        regress(folder, family, **changes)
    assert not folder.exists()


def test_the_best_model_is_exported_and_a_changed_family_is_refused(
    folder, family, tmp_path, capsys
):
    regress(folder, family, max_steps=120)
    assert cli.main(["export", str(folder), "--seed=0", "--best=td", f"--out={tmp_path}/best"]) == 0
    assert jaxrl.load_policy(tmp_path / "best").step in (50, 100)
    copy = shutil.copytree(family, tmp_path / "copy")
    content = json.loads((copy / "family.json").read_text())
    (copy / "family.json").write_text(json.dumps(content | {"action_repeat": 5}))
    assert cli.main(["regress", "--compare", str(folder), "--family", str(copy)]) == 2
    assert "is not what" in capsys.readouterr().err


def test_recording_refuses_unfinished_experts_and_code_that_came_with_them(
    family, tmp_path, capsys, monkeypatch
):
    study = shutil.copytree(family.parent / "experts", tmp_path / "gift" / "experts")
    path = min(study.glob("*/*/config.json"))
    max(path.parent.glob("seed_0/checkpoints/*")).unlink()
    words = ["record", str(tmp_path / "family"), f"--run={study}"]
    assert cli.main(words) == 2
    assert "Finish the study first" in capsys.readouterr().err
    (tmp_path / "gift" / "theirs.py").write_text("raise SystemExit")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"algo": "gift.theirs:Agent"}))
    monkeypatch.syspath_prepend(tmp_path)
    assert cli.main(words) == 2
    assert "runs none of its code" in capsys.readouterr().err
    assert not (tmp_path / "family").exists()


def test_agents_and_data_of_the_wrong_kind_are_refused(folder, family, tmp_path):
    with pytest.raises(UserError, match="Use `jaxrl regress`"):
        jaxrl.train(algo="maml", save_dir=folder)
    with pytest.raises(UserError, match="no regressor"):
        jaxrl.train(algo="sac", family=family, save_dir=folder)
    with pytest.raises(UserError, match=r"has no family\.json"):
        regress(folder, tmp_path)
    copy = shutil.copytree(family, tmp_path / "copy")
    number = Split.draw(len(GAINS), 0.15, 0.15, seed=0).training[0]
    columns = dict(np.load(copy / f"task_{number}.npz"))
    np.savez(copy / f"task_{number}.npz", **columns | {"values": columns["values"][1:]})
    with pytest.raises(UserError, match="needs `values`"):
        regress(folder, copy)


def test_tasks_that_were_reordered_are_refused(tmp_path, family):
    copy = shutil.copytree(family, tmp_path / "family")
    content = json.loads((copy / "family.json").read_text())
    (copy / "family.json").write_text(json.dumps(content | {"tasks": content["tasks"][1:]}))
    with pytest.raises(UserError, match="is not what was recorded for"):
        regress(tmp_path / "out", copy)
