"""What was stored in format version 1 must open, and resume, in every later version.

The fixtures were written once, from the configs below at step 60, and are never made again.
"""

import json
import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl.datasets import read_dataset
from jaxrl.datasets.family import Family
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import DamagedFile, read_tensors
from jaxrl.system.files import FORMAT_VERSION
from tests.compat.test_object_api import new_buffer, new_learner
from tests.studies.test_running import planned_here, train_here
from tests.support import ROOT, TINY, saved_arrays, transitions

FIXTURES = ROOT / "tests" / "fixtures" / "format_1"
OBSERVATIONS = np.array([[0.3, -0.2], [-0.5, 0.1]])
ONLINE = TINY | {"seeds": (0,), "eval_interval": 30, "log_interval": 30, "checkpoint_freq": 0}
ONLINE |= {"interventions": {"l2_init": {}, "reset": {"at_steps": [40]}}, "prioritized": True}
ONLINE |= {"hidden_dims": (8, 8)}
OFFLINE = {
    k: ONLINE[k] for k in ONLINE.keys() - {"start_training", "replay_buffer_size", "prioritized"}
}
OFFLINE |= {"algo": "td3_bc", "interventions": None, "dataset": FIXTURES / "dataset"}
STUDY = {k: ONLINE[k] for k in ("seeds", "eval_interval", "log_interval", "checkpoint_freq")}
STUDY |= {"algo": "ddpg", "hidden_dims": (4,), "env_name": "tests.toys:Clock"}
STUDY |= {
    "env_kwargs": {"limit": jaxrl.grid(3, 4, 5)},
    "interventions": {"reset": {"at_steps": [40]}},
}
REGRESSION = {k: OFFLINE[k] for k in OFFLINE.keys() - {"hidden_dims", "env_name", "dataset"}}
REGRESSION |= {"algo": "hyperzero", "embedding_dims": (2,), "width": 2, "validation_interval": 30}


@pytest.mark.parametrize("name", ["online", "offline", "policy.safetensors", "regression"])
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
    # Release 0.1 must refuse it now, since it would ignore the settings that it does not know.
    assert ResultFolder(folder).read_config()["format_version"] == FORMAT_VERSION > 1


def test_a_flipped_bit_in_the_version_is_damage_and_no_newer_format(tmp_path):
    content = (FIXTURES / "policy.safetensors").read_bytes()
    path = tmp_path / "policy.safetensors"
    path.write_bytes(content.replace(rb"format_version\": 1", rb"format_version\": 9"))
    with pytest.raises(DamagedFile):
        read_tensors(path)


def test_a_family_without_a_version_keeps_its_digest(tmp_path):
    content = json.loads((FIXTURES / "family" / "family.json").read_text())
    without = {key: x for key, x in content.items() if key != "format_version"}
    (tmp_path / "family.json").write_text(json.dumps(without))
    assert Family.read(tmp_path).content() == content


def test_a_recorded_dataset_opens():
    assert read_dataset(FIXTURES / "dataset").summary()["transitions"] == 60


def test_a_study_knows_its_points_and_takes_a_further_task(tmp_path):
    folder = shutil.copytree(FIXTURES / "study", tmp_path / "study")
    assert planned_here(folder, **STUDY, max_steps=60) == []
    before = jaxrl.load_results(folder).values
    train_here(folder, **STUDY | {"env_kwargs": {"limit": jaxrl.grid(5, 6)}}, max_steps=90)
    after = jaxrl.load_results(folder).values
    np.testing.assert_array_equal(after[:, :3, :2], before)
    np.testing.assert_array_equal(after[0, :, -1], [np.nan, np.nan, 5, 6])


def test_a_regression_resumes_on_its_family(tmp_path, capsys):
    copy = shutil.copytree(FIXTURES, tmp_path / "copy")
    folder = copy / "regression"
    assert jaxrl.load_policy(folder, best="total").step in (30, 60)
    results = jaxrl.train(REGRESSION, save_dir=folder, family=copy / "family", max_steps=90)
    assert "Resuming seed 0 from step 60" in capsys.readouterr().err
    assert results.steps.tolist() == [30, 60, 90]


def test_the_object_apis_saves_load():
    learner, buffer = new_learner(seed=9), new_buffer(seed=9)
    learner.load_state(FIXTURES / "objects")
    buffer.load(FIXTURES / "objects")
    expected = json.loads((FIXTURES / "actions.json").read_text())["objects"]
    np.testing.assert_allclose(learner.sample_actions(OBSERVATIONS, 0), expected, atol=1e-5)
    assert buffer.size == 60
