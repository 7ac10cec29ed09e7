"""Short training runs, and what they left on the disk."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil

import jaxrl
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.tensors import under_prefix

ROOT = Path(__file__).parent.parent

# Tests keep to these shapes where they can, so that they share compilations.
TINY = {
    "algo": "sac",
    "hidden_dims": (8,),
    "env_name": "tests.toys:Drift",
    "seeds": (0, 1),
    "max_steps": 300,
    "start_training": 20,
    "batch_size": 8,
    "replay_buffer_size": 250,
    "eval_interval": 100,
    "eval_episodes": 2,
    "log_interval": 50,
    "checkpoint_freq": 100,
    "vmap_width": 2,
    "workers": 0,
    "tqdm": False,
}
OFFLINE = {k: x for k, x in TINY.items() if k not in ("start_training", "replay_buffer_size")}
OFFLINE["algo"] = "td3_bc"


def train(folder, **changes):
    """Trains in this process."""
    return jaxrl.train(TINY, save_dir=folder, **changes)


def train_offline(folder, dataset, **changes):
    return jaxrl.train(OFFLINE, save_dir=folder, dataset=dataset, **changes)


def arguments(folder, **changes):
    """The command line for the same run as `train`, or with a dataset, as `train_offline`."""
    values = {**(OFFLINE if "dataset" in changes else TINY), "save_dir": folder, **changes}
    return [f"--config.{name}={value}" for name, value in values.items()]


def start(folder, environment=None, **changes):
    """Starts the training script, with workers, in a process group of its own."""
    script = "train_offline.py" if "dataset" in changes else "train_parallel.py"
    command = [sys.executable, script, *arguments(folder, **{"workers": 1, **changes})]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "env": environment}
    return subprocess.Popen(command, cwd=ROOT, text=True, start_new_session=True, **pipes)


def finish(process, status=0):
    """The output, once the process has ended with `status` and has left no other behind."""
    output, _ = process.communicate(timeout=600)
    assert process.returncode == status, output
    wait_until(lambda: not group_members(process))
    return output


def group_members(process):
    members = []
    for candidate in psutil.process_iter(["status"]):
        try:
            if os.getpgid(candidate.pid) == process.pid and candidate.info["status"] != "zombie":
                members.append(candidate)
        except ProcessLookupError:
            continue
    return members


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.002)


def random_columns(episodes=10, length=20, discrete=False, seed=0):
    """A dataset's arrays, with the spaces of toys.Drift. Every reward is its episode's number."""
    rng, rows = np.random.default_rng(seed), episodes * length
    path = rng.normal(size=(episodes, length + 1, 2)).astype(np.float32)
    return {
        "observations": path[:, :-1].reshape(rows, 2),
        "next_observations": path[:, 1:].reshape(rows, 2),
        "actions": rng.integers(3, size=rows) if discrete else rng.uniform(-1, 1, (rows, 2)),
        "rewards": np.arange(rows) // length * 1.0,
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % length == length - 1,
    }


def save_npz(path, columns):
    np.savez(path, **columns)
    return path


def saved_step(folder, seed):
    return max(ResultFolder(folder).run(seed).checkpoints.paths().values(), default=-1)


def saved_arrays(folder, seed):
    checkpoint, damage = ResultFolder(folder).run(seed).checkpoints.newest_intact()
    assert not damage
    return checkpoint.arrays()


def weights(folder, seed):
    """Networks, targets and optimiser states."""
    return under_prefix("state", saved_arrays(folder, seed))


def transitions(folder, seed):
    """The rows that the buffer held at the newest checkpoint, oldest first."""
    checkpoints = ResultFolder(folder).run(seed).checkpoints
    pieces = [with_frames(x) for _, x in checkpoints.replay_rows(checkpoints.newest_intact()[0])]
    if not pieces:
        return {}
    size = json.loads((folder / "config.json").read_text())["settings"]["replay_buffer_size"]
    return {name: np.concatenate([piece[name] for piece in pieces])[-size:] for name in pieces[0]}


def with_frames(columns):
    """A replay file's columns, with stacks of frames in place of any frame numbers."""
    if "frames" not in columns:
        return columns
    frames, names = columns.pop("frames"), ("observations", "next_observations")
    lowest = min(columns[name].min() for name in names)
    return columns | {name: frames[columns[name] - lowest] for name in names}


def bits(arrays):
    return {name: (array.shape, array.tobytes()) for name, array in arrays.items()}


def outcome(folder, seed):
    """All that a run produced, in a form that is equal only if every bit is."""
    return {
        **bits(saved_arrays(folder, seed)),
        **bits(transitions(folder, seed)),
        "metrics": (folder / f"seed_{seed}" / "metrics.jsonl").read_text(),
        "returns": (folder / f"{seed}.txt").read_text(),
    }


def assert_same_outcome(first, second, seeds=(0, 1)):
    for seed in seeds:
        ours, theirs = outcome(first, seed), outcome(second, seed)
        assert ours.keys() == theirs.keys()
        assert [name for name in ours if ours[name] != theirs[name]] == [], f"seed {seed}"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def flip_bit(path, position):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)
