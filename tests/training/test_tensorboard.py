"""TensorBoard's event files hold what metrics.jsonl holds, once."""

import struct
import sys

import numpy as np
import pytest

import jaxrl
from jaxrl import cli
from tests.support import ROOT, TINY, arguments, train

event_pb2 = pytest.importorskip("tensorboardX.proto.event_pb2")


def read_events(folder, seed):
    """A record is its length, a checksum, an event and another checksum."""
    for path in sorted((folder / f"seed_{seed}/tensorboard").iterdir()):
        content = path.read_bytes()
        while content:
            (length,) = struct.unpack("<Q", content[:8])
            yield event_pb2.Event.FromString(content[12 : 12 + length])
            content = content[16 + length :]


def assert_mirrors_the_logs(folder, seed, rows):
    events = read_events(folder, seed)
    points = [(x.step, y.tag, y.simple_value) for x in events for y in x.summary.value]
    assert points == [
        (row["step"], name, np.float32(value))
        for row in rows
        for name, value in row.items()
        if name != "step" and isinstance(value, int | float)
    ]
    assert [step for step, name, _ in points if name == "return"] == [100, 200, 300]


def test_the_example_writes_every_number(folder):
    results = jaxrl.train(ROOT / "examples/tensorboard_curves.py", save_dir=folder, **TINY)
    for seed, run in results.runs.items():
        assert_mirrors_the_logs(folder, seed, run.rows)


def test_a_late_start_and_a_kill_leave_each_step_once(folder):
    train(folder, max_steps=120)
    assert cli.main(["train", *arguments(folder, max_steps=250), "--tensorboard"]) == 0
    # As after a kill: the event file is ahead of the newest checkpoint.
    (folder / "seed_0/checkpoints/step_000000250.safetensors").unlink()
    run = train(folder, tensorboard=True).runs[0]
    assert_mirrors_the_logs(folder, 0, run.rows)
    times = [x.wall_time for x in read_events(folder, 0) if x.summary.value]
    assert times == sorted(times)
    assert times[0] < next(read_events(folder, 0)).wall_time


def test_without_the_library_the_launch_is_refused(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(jaxrl.UserError, match="pip install tensorboardX"):
        train(folder, tensorboard=True)
    assert not folder.exists()
