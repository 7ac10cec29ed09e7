"""Promise 2: however a run is interrupted, it ends with the same bits."""

import json
import os
import random
import signal
import time

import pytest

import jaxrl
from tests import toys
from tests.compiler import users_environment
from tests.support import (
    assert_same_outcome,
    contents,
    finish,
    group_members,
    saved_step,
    start,
    train,
    wait_until,
)

RESET_AT_400 = {"resets": True, "reset_interval": 350}


def test_600_steps_equal_330_and_a_resume_in_a_new_process(tmp_path):
    straight = train(tmp_path / "straight", max_steps=600, **RESET_AT_400)
    assert [row["step"] for row in straight.runs[0].rows if "reset" in row] == [400]
    train(tmp_path / "resumed", max_steps=330, **RESET_AT_400)
    output = finish(start(tmp_path / "resumed", max_steps=600, **RESET_AT_400))
    assert "Resuming seeds 0, 1 from step 330" in output
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")


def test_optimised_code_too_resumes_exactly_and_in_any_slot(tmp_path):
    settings = {"environment": users_environment(), "max_steps": 600, **RESET_AT_400}
    finish(start(tmp_path / "straight", **settings))
    for steps in (330, 600):
        finish(start(tmp_path / "resumed", **settings | {"max_steps": steps, "seeds": (1, 0)}))
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"algo": "td3", "updates_per_step": 3, "vmap_width": 1},
        {"overlap": True},
        {"env_name": "tests.jax_toys:JaxDrift"},
    ],
    ids=["sac", "td3", "overlap", "jax"],
)
def test_stopping_at_awkward_steps_changes_nothing(tmp_path, changes):
    changes = {**changes, **RESET_AT_400}
    train(tmp_path / "straight", max_steps=450, **changes)
    # Around the warm-up's end, an evaluation, the buffer's wrap and the reset.
    for steps in (0, 1, 18, 19, 20, 100, 250, 251, 399, 400, 401, 450):
        train(tmp_path / "resumed", max_steps=steps, **changes)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")


def test_each_step_is_logged_once_after_a_crash_between_checkpoints(tmp_path):
    straight, crashed = tmp_path / "straight", tmp_path / "crashed"
    train(straight, max_steps=200)
    train(crashed, max_steps=150)
    for seed in (0, 1):
        (crashed / f"seed_{seed}/checkpoints/step_000000150.safetensors").unlink()
        with (crashed / f"seed_{seed}/metrics.jsonl").open("a") as log:
            log.write('{"step": 200, "critic_l')
    results = train(crashed, max_steps=200)
    assert [row["step"] for row in results.runs[0].rows] == [50, 100, 150, 200]
    assert_same_outcome(straight, crashed)


def kill_during_a_save(process, folder):
    def is_saving():
        return any(x.stat().st_mtime > began for x in half_written(folder))

    began = time.time()
    while True:
        wait_until(lambda: half_written(folder))
        os.killpg(process.pid, signal.SIGSTOP)
        wait_until(lambda: all(x.status() == "stopped" for x in group_members(process)))
        if is_saving():
            os.killpg(process.pid, signal.SIGKILL)
            return
        os.killpg(process.pid, signal.SIGCONT)


def half_written(folder):
    return list(folder.glob("seed_*/*/.*.tmp"))


def test_sigkill_at_random_moments_and_during_saves(tmp_path, capsys):
    settings = {"max_steps": 1200, "checkpoint_freq": 40, **RESET_AT_400}
    straight, killed = tmp_path / "straight", tmp_path / "killed"
    train(straight, **settings)
    moments = random.Random(0)
    for during_save in (True, False, True):
        before, process = saved_step(killed, 0), start(killed, **settings)
        wait_until(lambda: saved_step(killed, 0) > max(before, 0))  # noqa: B023
        if during_save:
            kill_during_a_save(process, killed)
        else:
            time.sleep(moments.uniform(0, 0.05))
            process.kill()  # the launcher alone: its worker must follow it
        finish(process, -signal.SIGKILL)
    assert (step := saved_step(killed, 0)) < 1200
    train(killed, **settings)
    assert f"from step {step:,}." in capsys.readouterr().err
    assert_same_outcome(straight, killed)
    assert not any(killed.rglob("*.tmp"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_signal_saves_at_the_present_step(tmp_path, number):
    stopped = tmp_path / "stopped"
    workers = 2 if number == signal.SIGTERM else 1
    process = start(stopped, max_steps=10**6, checkpoint_freq=0, workers=workers, seeds=(0, 1, 2))
    wait_until(lambda: all((stopped / f"{x}.txt").exists() for x in (0, 2)))
    wait_until(lambda: all((stopped / f"{x}.txt").read_text() for x in (0, 2)))
    if number == signal.SIGINT:
        os.killpg(process.pid, number)  # as a terminal does
    else:
        process.send_signal(number)
    output = finish(process, 128 + number)
    assert "The same command resumes" in output
    assert "Traceback" not in output
    steps = [saved_step(stopped, seed) for seed in (0, 1, 2)]
    assert min(steps) >= 100
    for folder in (stopped, tmp_path / "straight"):
        train(folder, max_steps=max(steps) + 130, seeds=(0, 1, 2))
    assert_same_outcome(tmp_path / "straight", stopped, seeds=(0, 1, 2))


def test_a_hangup_saves_although_nobody_reads_the_output_any_more(folder):
    process = start(folder, max_steps=10**6, checkpoint_freq=0, tqdm=True)
    wait_until(lambda: (folder / "0.txt").exists() and (folder / "0.txt").read_text())
    process.stdout.close()
    os.killpg(process.pid, signal.SIGHUP)
    assert process.wait(300) == 128 + signal.SIGHUP
    assert saved_step(folder, 0) >= 100


@pytest.mark.parametrize("background_eval", [False, True])
def test_an_evaluation_that_a_signal_cut_short_is_made_up_for(tmp_path, background_eval):
    settings = {"env_name": "tests.toys:Signalling", "eval_episodes": 20, "checkpoint_freq": 0}
    toys.Signalling.countdown = -1
    train(tmp_path / "straight", **settings)
    toys.Signalling.countdown = 2 * 100 + 5  # two seeds train for 100 steps before evaluation
    with pytest.raises(jaxrl.Interrupted) as interruption:
        train(tmp_path / "stopped", background_eval=background_eval, **settings)
    assert interruption.value.results.steps.size == 0
    train(tmp_path / "stopped", **settings)
    assert_same_outcome(tmp_path / "straight", tmp_path / "stopped")


def test_more_seeds_train_only_the_new_ones(tmp_path):
    grown = tmp_path / "grown"
    train(grown, seeds=(0, 1))
    before = contents(grown / "seed_0")
    train(grown, seeds=(0, 1, 2), vmap_width=None)
    assert contents(grown / "seed_0") == before
    config = json.loads((grown / "config.json").read_text())
    assert (config["seeds"], config["settings"]["vmap_width"]) == ([0, 1, 2], 2)


def test_runs_at_different_steps_share_a_stack(tmp_path):
    train(tmp_path / "straight")
    train(tmp_path / "uneven", seeds=(1,), max_steps=137)
    train(tmp_path / "uneven")
    assert_same_outcome(tmp_path / "straight", tmp_path / "uneven")


def test_a_moved_folder_resumes(tmp_path):
    train(tmp_path / "straight")
    train(tmp_path / "here", max_steps=137)
    train((tmp_path / "here").rename(tmp_path / "over there"))
    assert_same_outcome(tmp_path / "straight", tmp_path / "over there")


def test_an_episode_that_cannot_be_replayed_is_reported(folder, capsys):
    train(folder, env_name="tests.toys:Unrepeatable", max_steps=50)
    results = train(folder, env_name="tests.toys:Unrepeatable", max_steps=100)
    assert "this resume is not exact" in capsys.readouterr().err
    assert [run.step for run in results.runs.values()] == [100, 100]
