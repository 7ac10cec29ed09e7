"""The whole way from a study of pixel experts to a regressor's zero-shot returns."""

import json
import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl import UserError, cli, grid
from jaxrl.regression.data import Split
from tests.pixel_toys import Stripes
from tests.studies.test_running import train_here
from tests.support import assert_same_outcome

# Far from 0, so that the regressors fail unless their inputs are normalised.
DIALS = (100, 101, 102, 103, 104, 105, 106)
SPLIT = Split.draw(len(DIALS), 0.15, 0.15, seed=0)
TINY = {"channels": (4,), "features": 8}
EXPERTS = {"algo": "ddpg", "env_name": f"{__name__}:Dialled", "pixels": True, "frame_stack": 2}
EXPERTS |= {"actor_network": {"encoder": TINY}, "critic_network": {"encoder": TINY}, "seeds": (0,)}
EXPERTS |= {"hidden_dims": (32,), "discount": 0.5, "actor_lr": 1e-3, "critic_lr": 1e-2}
EXPERTS |= {"batch_size": 16, "max_steps": 600, "start_training": 200, "eval_interval": 0}
EXPERTS |= {"checkpoint_freq": 0, "vmap_width": 7, "exploration_noise": 0.3}
SMALL = {"encoder": TINY, "embedding_dims": (8,), "width": 16, "learning_rate": 3e-3, "seeds": (0,)}
SMALL |= {"batch_size": 20, "max_steps": 400, "eval_interval": 400, "eval_episodes": 3}
SMALL |= {"validation_interval": 100, "log_interval": 100, "workers": 0, "tqdm": False}


def gain(dial):
    return (dial - 103) / 4


class Dialled(Stripes):
    """The best action is the task's gain for upright stripes, and its negative for level ones.

    The best return is 0. Without the pictures, no policy can expect more than -10 |gain|.
    """

    def __init__(self, dial, blank=False):
        super().__init__(blank=blank, size=8, level=True)
        self.gain = gain(dial)

    def step(self, action):
        reward = -abs(action[0] - self.gain * (2 * self.shown[-1] - 1))
        observation, _, *rest = super().step(action)
        return observation, reward, *rest


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    root = tmp_path_factory.mktemp("pixel_regression")
    train_here(root / "experts", env_kwargs={"dial": grid(*DIALS)}, **EXPERTS)
    assert cli.main(["record", str(root / "family"), f"--run={root}/experts", "--episodes=15"]) == 0
    return root / "family"


def regress(folder, family, algo="hyperzero", **changes):
    return jaxrl.train(SMALL, algo=algo, family=family, save_dir=folder, **changes)


def rewrite(family, copy, change, **env_kwargs):
    """Copies a family, with each task's columns changed and no checksums."""
    shutil.copytree(family, copy)
    content = json.loads((copy / "family.json").read_text())
    for number, task in enumerate(content["tasks"]):
        task |= {"sha256": None, "env_kwargs": task["env_kwargs"] | env_kwargs}
        columns = dict(np.load(copy / f"task_{number}.npz"))
        np.savez(copy / f"task_{number}.npz", **columns | change(columns))
    (copy / "family.json").write_text(json.dumps(content))
    return copy


@pytest.mark.slow
def test_a_family_holds_each_frame_once_with_the_experts_actions_and_values(family):
    rows = np.load(family / "task_0.npz")
    expert = jaxrl.load_policy(next((family.parent / "experts").glob("*/*dial=100")))
    frames, numbers = rows["frames"], rows["frame_numbers"]
    assert (frames.dtype, numbers.shape) == (np.uint8, (150, 2))
    assert len(np.unique(frames, axis=0)) == len(frames) <= 8 * 11  # pictures × levels
    np.testing.assert_array_equal(rows["next_frame_numbers"][:, 0], numbers[:, 1])
    np.testing.assert_allclose(expert(frames[numbers]), rows["actions"], atol=1e-5)
    values = expert.state["critic"](expert.spec.normalize(frames[numbers]), rows["actions"])[0]
    np.testing.assert_allclose(values, rows["values"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["hyperzero", "conditioned_mlp", "maml"])
def test_each_regressor_acts_on_the_picture_and_the_task(folder, family, algo, capsys):
    results, (test,) = regress(folder, family, algo), SPLIT.test
    blind = -10 * abs(gain(DIALS[test]))
    assert results.returns[0, -1] > blind / 2

    policy, level = jaxrl.load_policy(folder, best="action"), np.zeros((2, 8, 8, 1), np.uint8)
    level[:, [0, 1, 4, 5]] = 255
    seen = {"image": np.stack([level, level.swapaxes(1, 2)]), "level": [[0], [0]]}
    for dial in (101, 105):
        actions = policy({"dial": [dial] * 2, "observation": seen})
        np.testing.assert_allclose(actions[:, 0], [-gain(dial), gain(dial)], atol=0.25)

    capsys.readouterr()
    assert cli.main(["regress", "--compare", str(folder), "--test_episodes=3", "--json"]) == 0
    returns = json.loads(capsys.readouterr().out)["returns"]
    assert len(returns) == 3 + (algo == "maml")
    assert returns[folder.name] > returns["nearest training task's expert"] > [[blind]]


def test_a_regressor_resumes_exactly_and_its_export_plays_single_frames(tmp_path, family):
    regress(tmp_path / "straight", family, max_steps=120)
    for stop in (70, 120):
        regress(tmp_path / "resumed", family, max_steps=stop)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed", seeds=[0])
    policy, frame = jaxrl.load_policy(tmp_path / "resumed"), Dialled(100).reset(seed=0)[0]
    player = jaxrl.load_policy(jaxrl.export_policy(policy, tmp_path / "policy")).player()
    stack = frame | {"image": [frame["image"]] * 2}
    assert player({"dial": 102, "observation": frame}) == policy(
        {"dial": 102, "observation": stack}
    )


def test_with_blank_images_a_regressor_fails(tmp_path, family):
    def blank(columns):
        return {"frames": columns["frames"] * (np.arange(68) >= 64)}  # only the level stays

    copy = rewrite(family, tmp_path / "blank", blank, blank=True)
    results = regress(tmp_path / "run", copy)
    assert results.returns[0, -1] < -5 * abs(gain(DIALS[SPLIT.test[0]]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {"frames": x["frames"] / 255}, "needs `frames`, with the 68 uint8 values"),
        (lambda x: {"frame_numbers": x["frame_numbers"] - 1}, "not those of its"),
        (lambda x: {"values": x["values"][1:]}, "needs `values`"),
        (lambda x: {"rewards": x["rewards"] * np.nan}, "NaN or infinity in `rewards`"),
    ],
)
def test_damaged_rollouts_are_refused_before_there_is_a_folder(tmp_path, family, change, message):
    with pytest.raises(UserError, match=message):
        regress(tmp_path / "run", rewrite(family, tmp_path / "copy", change))
    assert not (tmp_path / "run").exists()


def test_a_regressor_cannot_ask_for_another_stack(folder, family):
    with pytest.raises(UserError, match="2 frames at a time"):
        regress(folder, family, pixels=True, frame_stack=4)
