"""What trying the environment out has found reaches the user, once."""

import pytest

import jaxrl
from jaxrl import UserError, cli
from tests.support import TINY, train
from tests.toys import Drift

UNSEEDED = "the same seed and actions differ"


def test_a_launch_notes_an_ignored_seed_once(folder, capfd):
    train(folder, env_name="tests.toys:Unrepeatable", max_steps=10, workers=1)
    assert capfd.readouterr().err.count(UNSEEDED) == 1


def test_a_study_notes_it_once_for_all_points(tmp_path, capsys):
    values = {**TINY, "env_name": "tests.toys:Unrepeatable", "max_steps": 10}
    (tmp_path / "mine.py").write_text(f"get_config = lambda: {values}")
    flags = [f"--config={tmp_path / 'mine.py'}", f"--save_dir={tmp_path / 'study'}"]
    sweeps = ["--config.tau=grid(0.1,0.2)", "--config.action_repeat=grid(1,2)"]
    assert cli.main(["study", *flags, *sweeps]) == 0
    assert capsys.readouterr().err.count(UNSEEDED) == 1


def test_an_environment_in_place_of_its_maker_is_refused(folder):
    with pytest.raises(UserError, match=r"env_name is an environment.*each seed needs one"):
        jaxrl.train("sac_default", env_name=Drift(), save_dir=folder)
