"""`jaxrl evaluate` and `jaxrl export`."""

import json
import os
import shutil
import subprocess
import sys

import imageio.v2 as imageio
import numpy as np
import pytest

import jaxrl
from jaxrl import UserError, cli
from jaxrl.config.commands import EnvFlags
from jaxrl.policies.playing import env_settings
from jaxrl.storage.tensors import read_tensors
from jaxrl.streams import Stream, stream_seed
from tests.jax_toys import JaxDrift
from tests.support import ROOT, flip_bit, train, train_offline
from tests.toys import Drift


def evaluate(capsys, *words):
    capsys.readouterr()
    assert cli.main(["evaluate", *map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_return_that_is_not_finite_is_said_in_the_table(folder, capsys):
    train(folder, env_name="tests.jax_toys:JaxDrift", max_steps=0)
    assert cli.main(["evaluate", str(folder), "--env_name", f"{__name__}:Lavish"]) == 0
    assert "Seed 1 has no score: an episode's return was not finite" in capsys.readouterr().out


def test_one_episode_has_no_deviation(capsys):
    folder = ROOT / "tests/fixtures/format_1/online"
    assert cli.main(["evaluate", str(folder), "--episodes=1", "--env_name=tests.toys:Drift"]) == 0
    heading, cells = (line.split() for line in capsys.readouterr().out.splitlines())
    assert cells[heading.index("deviation")] == "-"


class Lavish(JaxDrift):
    def step(self, state, action, key):
        return state, state, np.inf, True


def test_every_policy_plays_the_same_episodes(folder, capsys):
    train(folder, keep_interval=100)
    rows = evaluate(capsys, folder, "--episodes=3", "--step=100")
    assert [(row["seed"], row["step"]) for row in rows] == [(0, 100), (1, 100)]
    for row in rows:
        policy, env, total = jaxrl.load_policy(folder, row["seed"], 100), Drift(), 0
        for episode in range(3):
            observation, ends = env.reset(seed=stream_seed(0, Stream.SCORING, episode))[0], ()
            while not any(ends):
                observation, reward, *ends, _ = env.step(policy(observation))
                total += reward
        assert row["return"] == pytest.approx(total / 3, rel=1e-4)


def test_an_exported_policy_needs_neither_folder_nor_dataset(folder, dataset, tmp_path, capsys):
    train_offline(folder, dataset)
    path, observations = tmp_path / "policy", np.random.default_rng(0).normal(size=(5, 2))
    expected, scores = jaxrl.load_policy(folder, 1)(observations), evaluate(capsys, folder)
    assert cli.main(["export", str(folder), "--seed=1", f"--out={path}"]) == 0
    assert cli.main(["export", str(folder), "--seed=0", f"--out={path}"]) == 2
    assert cli.main(["export", str(folder)]) == 2
    shutil.rmtree(folder)
    dataset.unlink()
    np.testing.assert_array_equal(jaxrl.load_policy(path)(observations), expected)
    assert evaluate(capsys, path) == scores[1:]
    assert all(name.startswith("actor/params/") for name in read_tensors(path).arrays)
    with pytest.raises(UserError, match="holds only seed 1"):
        jaxrl.load_policy(path, 0)
    flip_bit(path, -3)
    with pytest.raises(UserError, match="damaged"):
        jaxrl.load_policy(path)


@pytest.mark.parametrize("command", ["evaluate {0}", "record {0}/data --run {0}"])
def test_a_folder_cannot_choose_a_function_to_call(folder, tmp_path, capsys, command):
    train(folder, max_steps=0)
    config = json.loads((folder / "config.json").read_text())
    config["settings"] |= {"env_name": "os:makedirs", "env_kwargs": {"name": str(tmp_path / "ran")}}
    (folder / "config.json").write_text(json.dumps(config))
    assert cli.main(command.format(folder).split()) == 2
    assert "If you trust that, give it as --env_name" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()


def without_display(**changes):
    return {k: x for k, x in os.environ.items() if k not in ("DISPLAY", "MUJOCO_GL")} | changes


def film(folder, path, steps=30, **environment):
    command = [sys.executable, "-m", "jaxrl", "evaluate", folder, "--seeds=0", "--episodes=2"]
    command += [f"--max_episode_steps={steps}", "--video", path]
    return subprocess.run(
        command, cwd=ROOT, env=without_display(**environment), capture_output=True, text=True
    )


def test_a_video_shows_the_first_episode_at_its_real_speed(folder, tmp_path):
    train(folder, env_name="Pendulum-v1", max_steps=0)
    done = film(folder, tmp_path / "swing.mp4")
    assert done.returncode == 0, done.stderr
    with imageio.get_reader(tmp_path / "swing.mp4") as video:
        frames = list(video.iter_data())
        assert (len(frames), video.get_meta_data()["fps"]) == (30, 30)
    assert np.abs(frames[0] - 1.0 * frames[10]).max() > 100


class DrawsItself(Drift):
    render_mode = "rgb_array"

    def render(self):
        from dm_control import suite

        return suite.load("point_mass", "easy").physics.render(24, 32)


@pytest.mark.parametrize("name", ["reacher-easy", "tests.training.test_scoring:DrawsItself"])
def test_mujoco_films_without_a_display(folder, tmp_path, name):
    train(folder, env_name=name, max_steps=0)
    done = film(folder, tmp_path / "reach.gif", steps=2)
    assert done.returncode == 0, done.stderr
    assert imageio.imread(tmp_path / "reach.gif").std() > 10


@pytest.mark.parametrize("renderer", ["off", "missing"])
def test_without_a_renderer_mujoco_says_what_to_install(folder, tmp_path, renderer):
    train(folder, env_name="reacher-easy", max_steps=0)
    refused = film(folder, tmp_path / "blind.gif", MUJOCO_GL=renderer)
    assert refused.returncode == 2, refused.stderr
    assert "cannot be filmed" in refused.stderr
    assert "set MUJOCO_GL=osmesa" in refused.stderr
    assert ("cannot load with MUJOCO_GL=missing" in refused.stderr) == (renderer == "missing")
    assert not list(tmp_path.glob("*blind*"))


def test_arguments_for_the_environment_add_to_the_runs_own():
    stored, flags = {"env_name": "a", "env_kwargs": {"g": 2, "m": 1}}, EnvFlags(env_kwargs={"m": 3})
    assert env_settings(flags, stored, None).kwargs == {"g": 2, "m": 3}
