"""Users' own agents and environments."""

import json
import os
import subprocess
import sys

import gymnasium
import pytest

from jaxrl import UserError, grid
from jaxrl.agents import SAC, agent_class, static
from jaxrl.config import load_config
from jaxrl.envs import env_maker
from jaxrl.launch.experiment import Experiment
from jaxrl.networks import MLP
from jaxrl.plasticity import ReDo
from jaxrl.studies.study import load_study
from tests import jax_toys, toys
from tests.support import ROOT, train


class Faster(SAC):
    tau: float = 0.05


class LogsStep(SAC):
    def measure(self, state, batch):
        return {"step": batch.rewards.mean()}


class Unrecordable(SAC):
    activation: object = static(abs)


class OldStyle(toys.Drift):
    def reset(self):
        return [0, 0]


class WrongSize(jax_toys.JaxDrift):
    def reset(self, key):
        return 0.0, [0.0]


class AlsoHasSpecs(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(toys.Drift())
        self.action_spec = None


def test_an_algorithm_named_alone_gets_its_own_defaults():
    config = load_config(None, {"algo": f"{__name__}:Faster", "env_name": "Pendulum-v1"})
    assert Experiment.create(config).agent.tau == 0.05


def test_classes_and_functions_stand_for_their_names(tmp_path, monkeypatch):
    parts = {"critic_network": {"kind": MLP}, "interventions": {"mine": {"kind": ReDo}}}
    config = load_config({"algo": Faster, "env_name": toys.Drift, **parts}, {})
    assert (config.algo, config.settings.env_name) == (f"{__name__}:Faster", "tests.toys:Drift")
    assert config.hyperparameters == {"critic_network": {"kind": "jaxrl.networks:MLP"}}
    assert config.settings.interventions == {"mine": {"kind": "jaxrl.plasticity:ReDo"}}
    study = load_study({"algo": grid("sac", Faster)}, {})
    assert [point.method for point in study.points] == ["sac", f"{__name__}:Faster"]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    text = "import jaxrl\nclass Mine(jaxrl.agents.SAC): ...\nget_config = lambda: {'algo': Mine}"
    for name in ("one_file.py", "no module.py"):
        (tmp_path / name).write_text(text)
    assert agent_class(load_config("one_file.py", {}).algo).__module__ == "one_file"
    with pytest.raises(UserError, match="Mine cannot be found again"):
        load_config("no module.py", {})


def test_a_gymnasium_wrapper_around_dm_control_is_a_gymnasium_environment():
    assert env_maker(f"{__name__}:AlsoHasSpecs")().reset(0).shape == (2,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env_name": f"{__name__}:OldStyle"}, "before Gym 0.26.*'seed'"),
        ({"env_name": f"{__name__}:WrongSize"}, "gave 1 observed values, but its spec says 2"),
        ({"algo": f"{__name__}:Unrecordable"}, "to be recorded"),
        ({"algo": "__main__:Agent", "workers": 1}, "Put it in a module"),
        ({"env_name": lambda: toys.Drift()}, "<lambda> cannot be found again by name"),
        ({"env_kwargs": {"kind": abs}}, "made of numbers, text"),
    ],
)
def test_faults_are_found_before_there_is_a_folder(folder, change, message):
    with pytest.raises(UserError, match=message):
        train(folder, **change)
    assert not folder.exists()


def test_a_metric_cannot_take_the_place_of_the_step(folder):
    with pytest.raises(UserError, match="metric 'step'"):
        train(folder, algo=f"{__name__}:LogsStep")


@pytest.mark.slow
def test_a_scripts_own_agent_trains_with_jax_set_up_before_the_environment_starts_it(folder):
    script = f"""
import os, jax, jaxrl
from jaxrl.agents import SAC
from tests import support, toys
class Mine(SAC): ...
def make():
    jax.numpy.zeros(1)
    return toys.Drift()
names = dict(algo="__main__:Mine", env_name="__main__:make")
support.train({str(folder)!r}, workers=None, max_steps=10, **names)
assert "fast_min_max=false" in os.environ["XLA_FLAGS"]
"""
    clean = {k: x for k, x in os.environ.items() if k not in ("XLA_FLAGS", "PJRT_NPROC")}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=clean, check=True)
    settings = json.loads((folder / "config.json").read_text())["settings"]
    assert (settings["workers"], settings["threads"]) == (0, 1)


def test_a_config_in_a_folder_that_our_package_hides(tmp_path, monkeypatch):
    config = tmp_path / "jaxrl/examples/custom_loss.py"
    config.parent.mkdir(parents=True)
    config.write_text((ROOT / "examples/custom_loss.py").read_text())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(UserError, match="cannot be found again by name"):
        load_config(config, {})


@pytest.mark.slow
def test_a_file_of_levels_is_known_by_its_content(folder, tmp_path):
    def launch(levels):
        sokoban = {"algo": "dqn", "env_name": "sokoban", "max_steps": 0, "eval_interval": 0}
        train(folder, **sokoban, env_kwargs={"levels": str(levels), "boxes": 1})

    levels = tmp_path / "levels.txt"
    levels.write_text("#######\n#@    #\n#     #\n#######\n")
    launch(levels)
    moved = levels.rename(tmp_path / "moved.txt")
    launch(moved)
    moved.write_text("#######\n#@  # #\n#     #\n#######\n")
    with pytest.raises(UserError, match="file of levels had another content"):
        launch(moved)
