import json
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from jaxrl import cli
from jaxrl.cli import train
from jaxrl.launch.experiment import Experiment
from jaxrl.system.files import FORMAT_VERSION
from tests import toys
from tests.support import ROOT, arguments


class Unbounded(toys.Drift):
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))


def parse(*words):
    return train.config_of(train.make_parser("online").parse(words), "online")


def test_the_classic_flags_keep_their_defaults():
    classic = {
        "exp": "",
        "env_name": "cheetah-run",
        "seed": 42,
        "num_seeds": 5,
        "eval_episodes": 10,
        "eval_interval": 5000,
        "log_interval": 1000,
        "batch_size": 256,
        "checkpoint_freq": 100_000,
        "max_steps": 1_000_000,
        "replay_buffer_size": 1_000_000,
        "start_training": 10_000,
        "updates_per_step": 1,
        "reset_interval": 2_560_000,
        "resets": False,
        "start_from_scratch": False,
        "tqdm": True,
    }
    assert parse().algo == "sac"
    assert {name: getattr(parse().settings, name) for name in classic} == classic


@pytest.mark.parametrize(
    ("words", "name", "value"),
    [
        (["--max_steps", "1e6"], "max_steps", 10**6),
        (["--max_steps=1_000"], "max_steps", 1000),
        (["--seeds", "3,7,11"], "all_seeds", (3, 7, 11)),
        (["--seeds", "3"], "all_seeds", (3,)),
        (["--seed", "0", "--num_seeds", "2"], "all_seeds", (0, 1)),
        (["--resets"], "resets", True),
        (["--resets=False"], "resets", False),
        (["--resets", "false", "--max-steps", "5"], "max_steps", 5),
        (["--reference_scores", "-2000,0"], "reference_scores", (-2000, 0)),
        (["--env_kwargs", '{"g": true}'], "env_kwargs", {"g": True}),
        (["--notqdm"], "tqdm", False),
        (["--exp", "None"], "exp", "None"),
        (["--save_dir", "2024"], "save_dir", "2024"),
        (["--env_kwargs", "{'g': 5.0}"], "env_kwargs", {"g": 5.0}),
    ],
)
def test_spellings_are_understood(words, name, value):
    assert getattr(parse(*words).settings, name) == value


@pytest.mark.parametrize("text", ["64,64", "(64, 64)", "[64,64]"])
def test_hidden_dims_are_understood(text):
    config = parse(f"--config.hidden_dims={text}", "--env_name=Pendulum-v1")
    experiment = Experiment.create(config)
    assert experiment.agent.hidden_dims == (64, 64)
    assert experiment.folder.path.parts[-2:] == ("runs", "sac_Pendulum-v1")


def test_a_config_file_may_set_flags_and_the_command_line_wins(tmp_path):
    path = tmp_path / "my config.py"
    path.write_text("def get_config(): return dict(algo='td3', max_steps=5, seeds=[1], tau=0.1)")
    config = parse("--config", str(path), "--num_seeds=2", "--config.tau", "0.2")
    assert (config.algo, config.hyperparameters) == ("td3", {"tau": "0.2"})
    assert (config.settings.max_steps, config.settings.all_seeds) == (5, (42, 43))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--config.actr_lr=1e-3"], "Did you mean 'actor_lr'"),
        (["--env_name", "cheetah_run"], "Did you mean 'cheetah-run'"),
        (["--num_seeds", "0"], "1 or more"),
        (["--config.discount=1.5"], "between 0 and 1"),
        (["--max_step", "5"], "Did you mean '--max_steps'"),
        (["--max_steps", "1.5"], "integer"),
        (["--config", "sac_defualt"], "Did you mean 'sac_default'"),
        (["--config.tau"], "needs a value"),
        (["--seeds", "1,1"], "different seeds"),
        (["--seeds", "1,2", "--seed", "3"], "not both"),
        (["--seed", "-1"], "between 0 and"),
        (["--precision", "float16"], "bfloat16"),
        (["--env_name", "CartPole-v1"], "These agents can use those: dqn"),
        (["--env_name", f"{__name__}:Unbounded"], "need a Box with finite bounds"),
        (["--env_name", "Tank-v0"], "write module:Tank-v0"),
        (["--max_steps", "True"], "must be a number"),
        (["--config.hidden_dims=64,True"], "must be a number"),
        (["--config.hidden_dims={64,64}"], "cannot be a set"),
        (["--config.hidden_dims=1e6,1e6"], "Lower hidden_dims"),
        (["--batch_size", "1e12"], "--batch_size"),
        (["--num_seeds", "1e9"], "at most 100000"),
        (["--prefill", ""], "cannot be empty"),
        (["--config.config=td3_default"], "give config once"),
        (["--max_steps=5", "--config.max_steps=7"], "give max_steps once"),
        (["--config.env=Pendulum-v1"], "Did you mean 'env_name'"),
        (["--config", "~nobody_here/x.py"], "Unknown config"),
        (["sac.py"], "write --config sac.py"),
        (["--save_dir", "x" * 300], "too long"),
        (["--dataset", "data.npz"], "is for train_offline.py"),
        (["--config.dataset=data.npz"], "is for train_offline.py"),
        (["--config", "cql_default"], "cql learns from a dataset"),
        (["--n_trajectories", "5"], "need a --dataset, or --prefill"),
        (["--init_from", "nowhere"], "is not a result folder"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(folder, capsys, words, message):
    assert cli.main(["train", "--save_dir", str(folder), *words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not folder.exists()


def test_a_broken_config_file_is_located(tmp_path, capsys):
    (tmp_path / "broken.py").write_text("def get_config():\n    return missing\n")
    assert cli.main(["train", "--config", str(tmp_path / "broken.py")]) == 2
    error = capsys.readouterr().err
    assert "NameError" in error
    assert "broken.py, line 2" in error


@pytest.mark.parametrize("word", ["--help", "--max_step=5", "--num_seeds=0"])
def test_help_and_mistyped_flags_import_nothing_heavy(word):
    command = [sys.executable, "-X", "importtime", "train_parallel.py", word]
    log = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "jaxrl.config.settings" in imported
    assert not imported & {"jax", "flax", "mujoco", "gymnasium", "wandb"}


def test_the_command_without_a_display(tmp_path):
    """With a home-relative path that has spaces, and a module in the working directory."""
    (tmp_path / "mine.py").write_text(
        "from dm_control import suite\ndef make(): return suite.load('cheetah', 'run')"
    )
    environment = {k: x for k, x in os.environ.items() if k not in ("DISPLAY", "MUJOCO_GL")}
    changes = {"env_name": "mine:make", "max_episode_steps": 20, "max_steps": 100, "tqdm": True}
    changes["background_eval"] = True  # so that the return comes after the last step
    done = subprocess.run(
        [sys.executable, ROOT / "train_parallel.py", *arguments("~/a b", workers=1, **changes)],
        cwd=tmp_path,
        env=environment | {"HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert all("%|" in line for line in done.stderr.splitlines() if line), done.stderr
    assert "step 100/100, return" in done.stderr
    assert done.stdout.count("finished") == 2
    config = json.loads((tmp_path / "a b" / "config.json").read_text())
    assert (config["format_version"], config["settings"]["threads"]) == (FORMAT_VERSION, 1)
    assert "jax" in config["versions"]
