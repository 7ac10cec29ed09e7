"""`load_run` and `load_metrics`."""

import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from examples import feature_rank
from jaxrl import UserError
from jaxrl.plasticity.measures import ranks
from jaxrl.policies import saved_rows
from jaxrl.policies.observations import given_form, stored_form
from jaxrl.types import ObservationPart, Spec
from jaxrl.types.frames import Frames
from tests.support import (
    ROOT,
    random_columns,
    save_npz,
    saved_arrays,
    train,
    train_offline,
    transitions,
)
from tests.toys import Drift
from tests.training.test_divergence import name_as_environment
from tests.training.test_read_only import read_only

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"


class Wide(Drift):
    """Takes actions from 2 to 6, and pays their sum. It has the shapes of `Drift`."""

    action_space = spaces.Box(2, 6, (2,))

    def step(self, action):
        observation, _, *rest = super().step(action / 2 - 2)
        return observation, float(action.sum()), *rest


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved") / "wide"
    normalized = {"observation_normalizer": "running", "reward_normalizer": "return_std"}
    train(folder, env_name=Wide, keep_interval=100, max_steps=400, eval_interval=200, **normalized)
    return folder


def critic_by_hand(arrays, observations, actions, name):
    """Returns one critic's hidden units and its values, from a checkpoint's arrays."""
    prefix = f"state/critic/params/{name}"
    hidden = np.hstack([observations, actions]) @ arrays[f"{prefix}/trunk/hidden_0/kernel"]
    hidden = np.maximum(hidden + arrays[f"{prefix}/trunk/hidden_0/bias"][None], 0)
    return hidden, (hidden @ arrays[f"{prefix}/value/kernel"])[:, 0] + arrays[
        f"{prefix}/value/bias"
    ]


@pytest.mark.slow
def test_values_and_features_agree_with_numpy_in_the_environments_units(wide):
    with read_only(wide):
        run = jaxrl.load_run(wide, 1)
        batch = run.replay
    assert (run.step, run.steps) == (400, [100, 200, 300, 400])
    assert all(type(x) is np.ndarray and len(x) == 250 for x in batch)
    np.testing.assert_allclose(batch.actions.sum(1), batch.rewards, rtol=1e-6)
    np.testing.assert_array_equal(batch.observations, transitions(wide, 1)["observations"])

    arrays, (mean, scale) = saved_arrays(wide, 1), run.policy.spec.normalization
    inputs = (batch.observations - np.array([mean])) / np.array([scale]), batch.actions / 2 - 2
    (hidden, q1), (_, q2) = (critic_by_hand(arrays, *inputs, name) for name in ("q1", "q2"))
    divisor = jaxrl.load_metrics(wide).query("seed == 1")["reward_divisor"].iloc[-1]
    values = run.q(batch.observations, batch.actions)
    np.testing.assert_allclose(values, np.minimum(q1, q2) * divisor, rtol=1e-4, atol=1e-3)
    found = run.features(batch.observations, batch.actions)
    for name in ("critic", "critic/q1/value", "critic/q1/trunk/hidden_0"):
        np.testing.assert_allclose(found[name], hidden, atol=1e-4)
    path = "q2/value/kernel"
    np.testing.assert_array_equal(
        run.weights[f"critic/{path}"], arrays[f"state/critic/params/{path}"]
    )

    assert run.q(batch.observations[7], batch.actions[7]) == values[7]
    table = run.q(batch.observations[:20, None], batch.actions[None, :30])
    np.testing.assert_allclose(np.diagonal(table), values[:20], rtol=1e-6)
    assert run.features(batch.observations[0], layer="actor").shape == (8,)


def test_an_earlier_checkpoint_has_the_rows_of_its_own_time(wide):
    run = jaxrl.load_run(wide, 0)
    early, middle = run.at(100).replay, run.at(300).replay
    assert (len(early.rewards), len(middle.rewards)) == (100, 250)
    np.testing.assert_array_equal(early.actions[50:], middle.actions[:50])
    np.testing.assert_array_equal(middle.actions[100:], run.replay.actions[:150])
    drawn = run.sample(40, seed=3)
    places = [run.replay.rewards.tolist().index(x) for x in drawn.rewards.tolist()]
    assert len(set(places)) == 40
    np.testing.assert_array_equal(drawn.observations, run.replay.observations[places])


def test_mistakes_are_named(wide, monkeypatch):
    run, observations = jaxrl.load_run(wide, 0), np.zeros((3, 2))
    for call, message in [
        (lambda: run.at(150), r"only \[100, 200, 300, 400\]"),
        (lambda: run.q(observations, np.zeros((3, 2))), "no action of this environment"),
        (lambda: run.q(observations, np.full((4, 2), 3)), "one action for each"),
        (lambda: run.q(observations, np.full(3, 3)), "must have the shape"),
        (lambda: run.features(observations, layer="critik"), "Did you mean 'critic'"),
        (lambda: jaxrl.load_run(FIXTURES / "policy.safetensors"), "load_policy"),
        (lambda: jaxrl.load_run(FIXTURES / "study"), "3 result folders"),
        (lambda: jaxrl.load_metrics(wide.parent / "wid"), "Did you mean"),
        (lambda: jaxrl.load_metrics(FIXTURES / "dataset"), "holds no results"),
    ]:
        with pytest.raises(UserError, match=message):
            call()
    monkeypatch.setattr(saved_rows, "free_bytes", lambda: 1000)
    with pytest.raises(UserError, match=r"run\.sample"):
        _ = run.replay


def test_a_folder_that_trains_on_deletes_what_was_loaded(folder):
    train(folder, max_steps=100, eval_interval=0)
    run = jaxrl.load_run(folder, 0)
    train(folder, max_steps=600, eval_interval=0)
    assert run.steps == [500, 600]
    assert np.isfinite(run.q([0.0, 0.0], [0.0, 0.0]))
    with pytest.raises(UserError, match="Training has gone on"):
        _ = run.replay


@pytest.mark.slow
def test_a_switch_that_clears_the_buffer_leaves_only_the_new_task(folder):
    tasks = {"tasks": ["tests.toys:Drift", Wide], "steps_per_task": 60, "max_steps": 100}
    train(folder, **tasks, switch_clears="buffer", keep_interval=60, eval_interval=0)
    run = jaxrl.load_run(folder, 0)
    assert (len(run.at(60).replay.rewards), len(run.replay.rewards)) == (60, 40)
    np.testing.assert_allclose(run.replay.actions.sum(1), run.replay.rewards, rtol=1e-6)


def test_offline_the_rows_are_the_datasets_while_that_is_unchanged(folder, dataset):
    train_offline(folder, dataset, max_steps=10, eval_interval=0)
    run, columns = jaxrl.load_run(folder, 0), random_columns()
    for name in ("observations", "actions", "rewards"):
        np.testing.assert_allclose(getattr(run.replay, name), columns[name], atol=1e-6)
    save_npz(dataset, random_columns(seed=1))
    with pytest.raises(UserError, match="no longer gives the transitions"):
        _ = jaxrl.load_run(folder, 0).replay
    dataset.unlink()
    assert jaxrl.load_run(folder, 0).q(*run.replay[:2]).shape == (200,)


def test_reading_a_dataset_again_runs_no_code_that_the_folder_names(folder, dataset, tmp_path):
    train_offline(folder, dataset, max_steps=10, eval_interval=0)
    name_as_environment(folder, "os:mkdir", {"path": str(tmp_path / "made")})
    assert len(jaxrl.load_run(folder, 0).replay.rewards) == 200
    save_npz(dataset, random_columns(seed=1))
    with pytest.raises(UserError, match="'os:mkdir', whose code is not run"):
        _ = jaxrl.load_run(folder, 0).replay
    assert not (tmp_path / "made").exists()


def test_discrete_actions_with_masks(folder):
    doors = {"algo": "dqn", "env_name": "tests.training.test_action_masks:Doors"}
    train(folder, **doors, max_steps=30, eval_interval=0)
    run = jaxrl.load_run(folder, 0)
    observations, actions = run.replay[:2]
    masks = observations[:, 2:]
    assert masks[np.arange(30), actions - 1].all()
    values = run.q(observations[:, None], np.arange(1, 5))
    best = np.where(masks, values, -np.inf).argmax(1) + 1
    np.testing.assert_array_equal(run.policy(observations), best)
    np.testing.assert_array_equal(
        run.q(observations[:, :2], best, masks), run.q(observations, best)
    )


class Counter(gymnasium.Env):
    """Shows the number of the step in every pixel, and pays it."""

    observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros((8, 8, 1), np.uint8), {}

    def step(self, action):
        self.time += 1
        return np.full((8, 8, 1), self.time, np.uint8), self.time, False, self.time == 9, {}


@pytest.mark.slow
def test_frames_come_back_as_stacks_from_several_files(folder):
    encoder = {"encoder": {"channels": (4,), "features": 8}}
    nets = {"algo": "ddpg", "actor_network": encoder, "critic_network": encoder}
    short = {"max_steps": 50, "start_training": 99, "checkpoint_freq": 7, "eval_interval": 0}
    train(
        folder, env_name=Counter, pixels=True, frame_stack=2, replay_buffer_size=20, **nets, **short
    )
    run = jaxrl.load_run(folder, 0)
    batch, times = run.replay, np.arange(30, 50) % 9 + 1
    assert (batch.observations.shape, batch.observations.dtype) == ((20, 2, 8, 8, 1), np.uint8)
    np.testing.assert_array_equal(batch.rewards, times)
    np.testing.assert_array_equal(batch.next_observations[:, :, 3, 3, 0].T, [times - 1, times])
    assert run.q(batch.observations, batch.actions).shape == (20,)
    found = run.features(batch.observations)
    assert all(x.ndim == 2 and len(x) == 20 for x in found.values())
    assert any("conv" in name.lower() for name in found)


GRID, CELL = ObservationPart((), (2, 3)), ObservationPart((), (), (5, 3))
PARTS = (CELL._replace(path=("cell",)), ObservationPart(("view",), (2, 2, 3)))


@pytest.mark.parametrize(
    ("parts", "frames", "raw"),
    [
        ((GRID,), None, np.arange(24.0).reshape(4, 2, 3)),
        ((CELL,), None, np.array([5, 7, 6])),
        (PARTS, Frames(1, (1,)), {"cell": [7], "view": np.ones((1, 2, 2, 3), np.uint8)}),
    ],
)
def test_stored_observations_turn_back_into_raw_ones(parts, frames, raw):
    spec = Spec(parts, (0.0,), (1.0,), (1,), frames=frames)
    np.testing.assert_equal(given_form(stored_form(raw, spec), spec), raw)


@pytest.mark.parametrize("name", ["online", "continued/n_step", "continued/batch_statistics"])
def test_folders_of_format_1(name):
    run = jaxrl.load_run(FIXTURES / name)
    np.testing.assert_array_equal(
        run.replay.rewards, transitions(FIXTURES / name, run.seed)["rewards"]
    )
    assert np.isfinite(run.q(*run.replay[:2])).all()


def test_loading_imports_no_simulator_and_metrics_no_jax(wide):
    script = """
import sys, jaxrl
jaxrl.load_metrics
assert "pandas" not in sys.modules
jaxrl.load_metrics(sys.argv[1])
assert not {"jax", "gymnasium"} & set(sys.modules)
run = jaxrl.load_run(sys.argv[2])
run.q(run.replay.observations, run.replay.actions)
assert not {"gymnasium", "dm_control", "mujoco"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, wide, FIXTURES / "online"], cwd=ROOT, check=True)


def test_metrics_have_the_logs_rows_and_only_the_settings_that_differ(wide):
    frame = jaxrl.load_metrics(wide, wide.parent)  # the same folder twice
    lines = (wide / "seed_1" / "metrics.jsonl").read_text().splitlines()
    own = frame[frame["seed"] == 1]
    assert len(frame) == 2 * len(lines)
    for name in ("step", "critic_loss", "return"):
        np.testing.assert_array_equal(own[name], [json.loads(x).get(name, np.nan) for x in lines])
    assert not {"method", "tau", "env_name"} & set(frame)

    study = jaxrl.load_metrics(FIXTURES / "study")
    assert list(study)[:5] == ["folder", "method", "seed", "step", "env_kwargs.limit"]
    assert study.groupby("env_kwargs.limit")["return"].max().to_dict() == {3: 3, 4: 4, 5: 5}
    assert study.query("reset")["step"].tolist() == [40] * 3
    both = jaxrl.load_metrics(wide, FIXTURES / "study" / "ddpg")
    assert set(both.groupby(["algo", "hidden_dims"]).groups) == {("sac", (8,)), ("ddpg", (4,))}


def test_the_example_plots_each_checkpoints_rank(wide, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(wide), f"--out={tmp_path / 'rank.png'}"])
    feature_rank.main()
    assert (tmp_path / "rank.png").read_bytes()[1:4] == b"PNG"
    run = jaxrl.load_run(wide, 1)
    expected, _ = ranks(run.at(200).features(*run.replay[:2], layer="critic"))
    assert f"{expected:.1f} at step 200" in capsys.readouterr().out.splitlines()[1]
