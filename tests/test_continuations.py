"""A folder of format 1 goes on as it did in the release that wrote it, apart from rounding.

fixtures/format_1/continued has a folder at step 60 for each way of sampling and stepping, and
beside it what that release had reached at step 90. Other rows, other noise or a renamed array
would show here. The fixtures are never made again.
"""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import jaxrl
from jaxrl.training.moments import Moments
from tests.support import TINY, saved_arrays, transitions
from tests.test_formats import FIXTURES, OFFLINE, REGRESSION

CONTINUED = FIXTURES / "continued"
ONLINE = TINY | {"seeds": (0,), "eval_interval": 30, "log_interval": 30, "checkpoint_freq": 0}
IN_JAX = {"env_name": "tests.jax_toys:JaxDrift"}
CASES = {
    "uniform": ONLINE,
    "overlap": ONLINE | {"overlap": True, "updates_per_step": 3, "priming_updates": 5},
    "jax_env": ONLINE | IN_JAX | {"num_envs": 2, "updates_per_step": 2, "replay_buffer_size": 150},
    "n_step": ONLINE | {"algo": "td3", "n_step": 3, "num_envs": 2, "steps_per_epoch": 2},
    "prioritized": ONLINE | {"algo": "dqn", "env_name": "CartPole-v1", "prioritized": True},
    "prefill": ONLINE | {"algo": "ddpg", "prefill": FIXTURES / "dataset"},
    "dropout": ONLINE | {"critic_network": {"kind": "mlp", "dropout": 0.1, "norm": "layer"}},
    "batch_statistics": ONLINE | {"algo": "crossq", "critic_network": {"hidden_dims": (8,)}},
    "offline": OFFLINE,
    "by_task": REGRESSION,
}


def reached(folder):
    """Every stored array, the buffer's rows, and the numbers in the last row of the log."""
    row = json.loads((folder / "seed_0" / "metrics.jsonl").read_text().splitlines()[-1])
    logged = {f"logged/{k}": np.array(x) for k, x in row.items() if isinstance(x, int | float)}
    rows = {f"replay/{name}": x for name, x in transitions(folder, 0).items()}
    return saved_arrays(folder, 0) | rows | logged


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_released_folder_goes_on_as_it_did(tmp_path, name, capsys):
    folder = shutil.copytree(CONTINUED / name, tmp_path / name)
    config = CASES[name]
    if name == "by_task":  # a family may not lie inside the package that has its environment
        config = config | {"family": shutil.copytree(FIXTURES / "family", tmp_path / "family")}
    jaxrl.train(config, save_dir=folder, max_steps=90)
    notes = capsys.readouterr().err
    assert "Resuming seed 0 from step 60" in notes
    assert "its bits will differ" in notes
    assert "not exact" not in notes
    assert_reached(folder, CONTINUED / f"{name}.safetensors")


def assert_reached(folder, path):
    """Compares a folder with the file of what a release had `reached`, apart from rounding."""
    ours, released = reached(folder), load_file(path)
    assert released.keys() <= ours.keys()
    for key, expected in released.items():
        if expected.size == ours[key].size == 0:  # the actions of an episode that has just begun
            continue
        assert (ours[key].shape, ours[key].dtype) == (expected.shape, expected.dtype), key
        if key.startswith("normalizers/") and key.endswith(Moments._fields):
            # Each is a number and what its rounding left out, so only their sum can agree.
            ours[key], expected = ours[key].sum(0), expected.sum(0)
        if expected.dtype.kind == "f":
            # An update moves a weight by about 3e-4, so one wrong batch is well outside this.
            np.testing.assert_allclose(ours[key], expected, rtol=1e-4, atol=1e-5, err_msg=key)
        else:
            np.testing.assert_array_equal(ours[key], expected, err_msg=key)
