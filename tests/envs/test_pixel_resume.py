"""A run from pixels that is killed in mid-episode ends with the bits of one that was not."""

import os
import signal

import pytest

from tests.support import (
    assert_same_outcome,
    finish,
    saved_arrays,
    saved_step,
    start,
    train,
    transitions,
    wait_until,
)

SEEN = {"pixels": True, "image_size": 16, "grayscale": True, "action_repeat": 4}
SHORT = {"seeds": (0,), "vmap_width": 1, "eval_episodes": 1, "start_training": 10}
CONTROL = {
    "env_name": "reacher-easy",
    "max_episode_steps": 4 * 17,
    "max_steps": 60,
    "eval_interval": 60,
    "checkpoint_freq": 20,
    "replay_buffer_size": 50,
}
ATARI = {
    "algo": "dqn",
    "env_name": "ALE/Breakout-v5",
    "frame_stack": 4,
    "max_episode_steps": 4 * 170,
    "max_steps": 400,
    "eval_interval": 400,
    "checkpoint_freq": 100,
}


@pytest.mark.parametrize(
    ("task", "processes"),
    [(CONTROL, {"workers": 1, "env_workers": 1}), (ATARI, {"workers": 0})],
    ids=["dm_control", "atari"],
)
def test_sigkill_in_mid_episode_changes_no_bit(tmp_path, capsys, task, processes):
    settings, straight, killed = SEEN | SHORT | task, tmp_path / "straight", tmp_path / "killed"
    train(straight, **settings)
    process = start(killed, **settings, **processes)
    wait_until(lambda: saved_step(killed, 0) > 0 or process.poll() is not None)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, -signal.SIGKILL)
    assert 0 < (step := saved_step(killed, 0)) < task["max_steps"]
    (actions,) = (x for name, x in saved_arrays(killed, 0).items() if name.endswith("/actions"))
    assert len(actions) > 0  # of the episode under way
    train(killed, **settings)
    assert f"from step {step:,}." in capsys.readouterr().err
    assert_same_outcome(straight, killed, seeds=(0,))
    rows = transitions(killed, 0)
    assert rows["dones"].any()
    has_lost_a_life = ((rows["masks"] == 0) & (rows["dones"] == 0)).any()
    assert has_lost_a_life == (task is ATARI)
