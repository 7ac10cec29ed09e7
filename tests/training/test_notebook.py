"""Training in a process in which JAX has already started."""

import json
import os
import subprocess
import sys

from tests.support import ROOT, train

NOTEBOOK = """
import sys, jaxrl
from tests.support import train
jaxrl.load_policy(sys.argv[1], 0)([0.0, 0.0])
print(train(sys.argv[1], max_steps=10).runs[0].step)
"""


def test_load_policy_and_then_train_in_the_same_process(folder, capsys):
    def config():
        return json.loads((folder / "config.json").read_text())

    train(folder, max_steps=5)
    assert "already started" not in capsys.readouterr().err
    assert "other_jax_setups" not in config()
    environment = os.environ | {"PJRT_NPROC": "3", "XLA_FLAGS": ""}
    command = [sys.executable, "-c", NOTEBOOK, folder]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.stdout == "10\n", done.stderr
    assert "JAX has already started in this process, with 3 threads" in done.stderr
    train(folder, max_steps=15)
    assert config()["settings"]["threads"] == 1
    assert config()["other_jax_setups"] == [{"seeds": [0, 1], "threads": 3, "xla_flags": ""}]
