"""What was stored in format version 1 must open, and resume, in every later version.

The fixtures were written once, by the calls below with `max_steps` 60, and are never made again.
"""

import json
import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl.datasets import read_dataset
from jaxrl.storage.folder import ResultFolder
from tests.support import ROOT, TINY, saved_arrays, transitions

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"
OBSERVATIONS = [[0.3, -0.2], [-0.5, 0.1]]
ONLINE = TINY | {"seeds": (0,), "eval_interval": 30, "log_interval": 30, "checkpoint_freq": 0}
ONLINE |= {"interventions": {"l2_init": {}, "reset": {"at_steps": [40]}}, "prioritized": True}
OFFLINE = {
    k: ONLINE[k] for k in ONLINE.keys() - {"start_training", "replay_buffer_size", "prioritized"}
}
OFFLINE |= {"algo": "td3_bc", "interventions": None, "dataset": FIXTURES / "dataset"}


@pytest.mark.parametrize("name", ["online", "offline", "policy.safetensors"])
def test_policies_act_as_they_did(name):
    expected = json.loads((FIXTURES / "actions.json").read_text())[name]
    np.testing.assert_allclose(
        jaxrl.load_policy(FIXTURES / name)(OBSERVATIONS), expected, atol=1e-5
    )


@pytest.mark.parametrize(("name", "config"), [("online", ONLINE), ("offline", OFFLINE)])
def test_a_folder_resumes_with_all_that_it_held(tmp_path, name, config, capsys):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    rows, stored = ResultFolder(folder).run(0).logs.rows(), transitions(folder, 0)
    counts = saved_arrays(folder, 0)["state/critic/opt_state/0/count"]
    results = jaxrl.train(config, save_dir=folder, max_steps=90)
    assert "Resuming seed 0 from step 60" in capsys.readouterr().err
    assert results.runs[0].rows[: len(rows)] == rows
    assert results.steps.tolist() == jaxrl.load_results(folder).steps.tolist() == [30, 60, 90]
    assert (saved_arrays(folder, 0)["state/critic/opt_state/0/count"] == counts + 30).all()
    for column, values in stored.items():
        np.testing.assert_array_equal(transitions(folder, 0)[column][:60], values)


def test_a_recorded_dataset_opens():
    assert read_dataset(FIXTURES / "dataset").summary()["transitions"] == 60
