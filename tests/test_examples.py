import importlib
import subprocess
import sys

import numpy as np
import pytest

import jaxrl
from tests.support import ROOT, TINY


@pytest.fixture
def four_rooms():
    pytest.importorskip("minigrid")
    return importlib.import_module("examples.four_rooms")


@pytest.mark.parametrize(
    ("name", "metrics"),
    [
        ("loss", ["outliers"]),
        ("network", ["critic/q2/trunk/positive_0", "critic/q1/trunk/hidden_0/dead"]),
        ("intervention", ["clip/clipped"]),
        ("environment", ["env/distance", "env/arrived"]),
    ],
)
def test_each_custom_part_trains_from_its_config_and_logs_its_metric(folder, name, metrics):
    small = {k: x for k, x in TINY.items() if k not in ("algo", "env_name")}
    config = ROOT / "examples" / f"custom_{name}.py"
    results = jaxrl.train(
        config, save_dir=folder, diagnostics_interval=300 * (name == "network"), **small
    )
    for metric in metrics:
        steps, values = results.curves(metric)
        assert steps[-1] == 300
        assert np.isfinite(values).all()
    if name == "intervention":
        assert results.curves("clip/clipped")[1][:, 0].min() > 0


def test_the_four_rooms_expert_takes_a_shortest_path(four_rooms):
    for episode in four_rooms.expert_episodes(20, epsilon=0, seed=0):
        steps = len(episode.rewards)
        assert episode.rewards.sum() == pytest.approx(1 - 0.9 * steps / 100)
        assert np.argwhere(episode.next_observations[-1, 1]).tolist() == [[9, 9]]
        assert np.argwhere(episode.observations[-1, 1]).tolist() == [[10, 9]]  # the cell ahead
    walls = np.pad(np.zeros((17, 17), bool), 1, constant_values=True)
    best = four_rooms.shortest_path_actions(walls)
    # On the goal's row: facing it, with it to the right, and with it to the left.
    assert [best[3, 2, heading] for heading in (0, 3, 1)] == [2, 1, 0]


def test_four_rooms_records_and_trains(tmp_path, four_rooms):
    script = ROOT / "examples" / "four_rooms.py"
    subprocess.run([sys.executable, script, tmp_path / "data", "--episodes=3"], check=True)
    small = {"hidden_dims": (8,), "max_steps": 10, "eval_interval": 10, "eval_episodes": 1}
    results = jaxrl.train(
        script, dataset=tmp_path / "data", save_dir=tmp_path / "out", seeds=[0], workers=0, **small
    )
    assert results.returns.shape == (1, 1)
    assert jaxrl.load_policy(tmp_path / "out", 0)(four_rooms.FourRooms().reset()[0]) in (0, 1, 2)
