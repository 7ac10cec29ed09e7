"""What was stored in format version 2 must open, and go on as it did, in every later version.

The fixtures were written once, from the configs below at step 60, and are never made again. Beside
each folder is what release 0.2 had reached at step 90. The branch's parent has been deleted.
"""

import json
import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl.datasets import read_dataset
from tests.studies.test_running import planned_here, train_here
from tests.support import ROOT
from tests.test_continuations import ONLINE, assert_reached

FIXTURES = ROOT / "tests" / "fixtures" / "format_2"
VECTORS = np.array([[0.3, -0.2], [-0.5, 0.1]])
# Two stacks of two frames each.
IMAGES = (np.arange(256).reshape(2, 2, 8, 8, 1) * 37 % 256).astype(np.uint8)

STRIPES = {"env_name": "tests.pixel_toys:Stripes", "env_kwargs": {"size": 8, "length": 13}}
STRIPES |= {"pixels": True, "frame_stack": 2}
CLONING = {k: x for k, x in ONLINE.items() if k not in ("start_training", "replay_buffer_size")}
CLONING |= {"algo": "bc", "actor_network": {"encoder": {"channels": (2,), "features": 4}}}
DRQ = {"algo": "drq", "encoder": {"kind": "conv", "channels": (2,)}, "latent_dim": 4}
FALLING = {"kind": "linear", "start": 3e-3, "end": 3e-4, "steps": 50, "restart": True}
ESCALATE = {
    "kind": "examples.triggered_intervention:Escalate",
    "layers": "actor",
    "every_steps": 10,
}
ESCALATE["when"] = {"metric": "critic_loss", "above": 0, "patience": 2, "cooldown_steps": 15}
CASES = {
    "pixels": ONLINE | STRIPES | DRQ | {"random_shift": 1},
    "offline_pixels": CLONING | STRIPES | {"dataset": FIXTURES / "image_dataset"},
    "branch": {"branch_from": "parent", "branch_step": 30, "updates_per_step": 2}
    | {"branch_parts": "networks,optimizers", "branch_pause": 5, "workers": 0, "tqdm": False},
    "sequence": ONLINE
    | {"algo": "ddpg", "env_name": "tests.sequence_toys:Marked", "steps_per_task": 35}
    | {"tasks": "mark=1,mark=2+low=5,mark=1", "switch_warm_up": 5},
    "scheduled": ONLINE
    | {"algo": "ddpg", "actor_lr": FALLING, "interventions": {"reset": {"at_steps": [40]}}}
    | {"observation_normalizer": "running", "reward_normalizer": "return_bound"},
    "remodelled": ONLINE
    | {
        "algo": "ddpg",
        "interventions": {
            "normalize_and_project": {"layers": "actor"},
            "injection": {"layers": "critic", "at_steps": [40]},
            "escalate": ESCALATE,
        },
    },
}
STUDY = {k: ONLINE[k] for k in ("seeds", "eval_interval", "log_interval", "checkpoint_freq")}
STUDY |= {"algo": "ddpg", "branch_step": 30, "branches": {"tau": 0.1}}


def actions_of(path):
    return jaxrl.load_policy(path)(IMAGES if "pixel" in path.name else VECTORS)


@pytest.mark.parametrize("name", [*CASES, "pixel_policy.safetensors"])
def test_policies_act_as_they_did(name):
    expected = json.loads((FIXTURES / "actions.json").read_text())[name]
    np.testing.assert_allclose(actions_of(FIXTURES / name), expected, rtol=1e-4, atol=1e-6)


def test_results_and_buffers_open():
    for name in CASES:
        assert jaxrl.load_results(FIXTURES / name).steps.tolist()[-1] == 60
    assert len(jaxrl.load_run(FIXTURES / "branch").replay.rewards) == 30
    assert jaxrl.load_run(FIXTURES / "sequence").replay.rewards.tolist() == [2] * 25


def test_an_image_dataset_has_the_frames_of_the_buffer_that_it_was_recorded_from():
    dataset = read_dataset(FIXTURES / "image_dataset", pixels=True, frame_stack=2)
    buffer = jaxrl.load_run(FIXTURES / "pixels").replay
    assert buffer.observations.shape == (60, 2, 8, 8, 1)
    for column in ("observations", "next_observations"):
        stacks = dataset.stacks(getattr(dataset.transitions, column))
        np.testing.assert_array_equal(stacks, getattr(buffer, column))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_folder_goes_on_as_it_did(tmp_path, name, capsys):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    jaxrl.train(CASES[name], save_dir=folder, max_steps=90)
    notes = capsys.readouterr().err
    assert "Resuming seed 0 from step 60" in notes
    assert "not exact" not in notes
    assert_reached(folder, FIXTURES / f"{name}.safetensors")


@pytest.mark.slow
def test_a_study_knows_its_trunk_and_its_branch(tmp_path):
    folder = shutil.copytree(FIXTURES / "study", tmp_path / "study")
    assert planned_here(folder, **STUDY, max_steps=60) == []
    assert train_here(folder, **STUDY, max_steps=90) == 2
    assert len(jaxrl.load_metrics(folder)) == 2 * 3
