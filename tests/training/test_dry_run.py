"""`--dry_run`, against what real runs then do. The clock is one that only the toys move."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
from unittest import mock

import pytest

import jaxrl
from jaxrl import UserError, cli, grid
from jaxrl.config.settings import Settings
from jaxrl.jobs.job import run_job
from jaxrl.launch.cost import disk, kinds
from jaxrl.launch.cost.seconds import Work, count_interventions, play_queue
from jaxrl.launch.cost.summary import duration, size
from jaxrl.plasticity.plans import Plan
from jaxrl.training import long_steps, timed_loop
from jaxrl.training.regime import Regime
from jaxrl.types import Spec
from tests import toys
from tests.support import (
    OFFLINE,
    ROOT,
    TINY,
    arguments,
    contents,
    random_columns,
    save_npz,
    train,
)

pytest.importorskip("submitit")  # its import within a test would close the captured stream

STEP_SECONDS, UPDATE_SECONDS = 0.125, 0.5
spent = [0.0]
heard = []


class Paid(toys.Drift):
    """Has episodes of `length` steps, and each step moves the clock."""

    def __init__(self, length=5):
        super().__init__()
        self.length = length

    def reset(self, **options):
        self.taken = 0
        return super().reset(**options)

    def step(self, action):
        spent[0] += STEP_SECONDS
        self.taken += 1
        return *super().step(action)[:2], False, self.taken == self.length, {}


def listen(event):
    heard.append(event)


PAID = {"env_name": f"{__name__}:Paid"}


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    """Makes each reading of the clock a little later, so that timed work always ends."""

    def clock():
        spent[0] += 2**-20
        return spent[0]

    monkeypatch.setattr(timed_loop, "clock", clock)
    monkeypatch.setattr("jaxrl.training.stopwatch.time", mock.Mock(monotonic=clock))
    monkeypatch.setattr(timed_loop, "TURN_SECONDS", 0)
    for name in ("COLLECTING_SECONDS", "LEARNING_SECONDS"):
        monkeypatch.setattr(timed_loop, name, 2**-17)


def cost_of(folder, **changes):
    return jaxrl.estimate_cost(TINY, save_dir=folder, **changes)


def on_the_clock(cost):
    return sum(seconds for phase, seconds in cost.phases.items() if phase != "starting")


def seconds_of(work):
    """Returns the seconds that the jobs of a launch take. The launcher also tries a few steps."""
    taken = []

    def timed_job(*parts):
        began = spent[0]
        run_job(*parts)
        taken.append(spent[0] - began)

    with mock.patch("jaxrl.launch.assembly.run_job", timed_job):
        work()
    return sum(taken)


def assert_sizes_match(cost, folder, replay=0.02):
    def stored(pattern):
        return sum(path.stat().st_size for path in folder.rglob(pattern))

    # Small files are mostly headers, which the estimate leaves out for transitions.
    headers = sum(
        8 + int.from_bytes(x.read_bytes()[:8], "little") for x in folder.rglob("replay/*")
    )
    assert cost.files["replay"] == pytest.approx(stored("replay/*") - headers, rel=replay)
    assert cost.files["checkpoints"] == pytest.approx(stored("checkpoints/*"), rel=0.05)
    assert cost.disk_bytes == pytest.approx(stored("*.*") - headers, rel=0.1)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"seeds": (0, 1, 2)},  # the second stack is half empty
        {"env_kwargs": {"length": 40}, "max_episode_steps": 40},  # too slow to play to the end
        {"max_steps": 930, "keep_interval": 400, "keep_steps": (130,)},  # the ring wraps
    ],
    ids=["plain", "part-filled", "long episodes", "kept"],
)
def test_the_estimate_is_what_the_run_then_takes(tmp_path, changes):
    cost = cost_of(tmp_path / "run", **PAID, **changes)
    assert not (tmp_path / "run").exists()
    real = seconds_of(lambda: train(tmp_path / "run", **PAID, **changes))
    assert on_the_clock(cost) == pytest.approx(real, rel=0.01)
    assert cost.seconds > on_the_clock(cost)
    assert_sizes_match(cost, tmp_path / "run")
    assert ("too slow to play last 40 steps" in str(cost)) == ("env_kwargs" in changes)


def test_a_folder_that_is_resumed_costs_what_is_left(tmp_path):
    train(tmp_path, **PAID, seeds=(0,), max_steps=200)
    train(tmp_path, **PAID, seeds=(2,))
    before, every = contents(tmp_path), {**PAID, "seeds": (0, 1, 2)}
    cost = cost_of(tmp_path, **every)
    assert cost_of(tmp_path, **every, start_from_scratch=True).runs == 3
    assert contents(tmp_path) == before
    assert cost.runs == 2
    assert on_the_clock(cost) == pytest.approx(seconds_of(lambda: train(tmp_path, **every)), 0.01)
    assert cost.disk_bytes == pytest.approx(sum(map(len, contents(tmp_path).values())), rel=0.1)
    assert str(cost_of(tmp_path, **every)) == "Nothing is left to train."
    with pytest.raises(UserError, match="different experiment: tau"):
        cost_of(tmp_path, **every, tau=0.1)


@pytest.mark.slow
def test_priming_and_a_long_warm_up_are_counted_and_not_made(tmp_path, monkeypatch):
    real = long_steps.learn_some

    def paid(*learners, **shared):
        spent[0] += UPDATE_SECONDS * int(shared["stop"] - shared["start"])
        return real(*learners, **shared)

    monkeypatch.setattr(long_steps, "learn_some", paid)
    changes = {"start_training": 50_000, "priming_updates": 10**6, "max_steps": 60_000}
    began = spent[0]
    cost = cost_of(tmp_path, **PAID, **changes, eval_interval=0, diagnostics_interval=0)
    assert spent[0] - began < 100
    expected = 2 * 60_000 * STEP_SECONDS + (10**6 + 1) * UPDATE_SECONDS
    assert cost.phases["training"] == pytest.approx(expected, rel=0.001)


@pytest.mark.slow
def test_every_evaluation_of_a_sequence_scores_every_task(tmp_path):
    sequence = {"tasks": "length=3,length=5,length=3", "steps_per_task": 70, "max_steps": 210}
    cost = cost_of(tmp_path, **PAID, **sequence)
    # At steps 70, 100, 140, 200 and 210, two seeds play two episodes of each task.
    assert cost.phases["evaluation"] == pytest.approx(5 * 2 * 2 * (3 + 5) * STEP_SECONDS, 0.001)
    assert cost.phases["training"] == pytest.approx(2 * 210 * STEP_SECONDS, 0.001)


@pytest.mark.slow
@pytest.mark.parametrize("parts", ["networks,optimizers,buffer", "networks"])
def test_a_branch_costs_its_own_steps(tmp_path, parts):
    train(tmp_path / "parent", **PAID, keep_interval=100, max_steps=200)
    branch = {"branch_from": tmp_path / "parent", "branch_step": 100, "branch_parts": parts}
    cost = cost_of(tmp_path / "branch", **PAID, **branch)
    real = seconds_of(lambda: train(tmp_path / "branch", **PAID, **branch))
    assert on_the_clock(cost) == pytest.approx(real, rel=0.01)
    assert_sizes_match(cost, tmp_path / "branch")


def test_a_study_times_each_kind_once_and_its_trunk_too(tmp_path, monkeypatch, capsys):
    rehearsed, real = [], kinds._Stage._rehearsal
    monkeypatch.setattr(kinds._Stage, "_rehearsal", lambda *x: rehearsed.append(x) or real(*x))
    branches = {"tau": grid(0.1, 0.2), "branch_step": grid(100, 200)}
    study = TINY | PAID | {"save_dir": tmp_path / "study", "branches": branches}
    jaxrl.run_study(study, dry_run=True)
    assert len(rehearsed) == 1
    assert not (tmp_path / "study").exists()
    text = capsys.readouterr().out
    assert "10 of 10 runs are left" in text
    minutes = float(re.search(r"Time +([\d.]+) minutes", text)[1])
    seconds = seconds_of(lambda: jaxrl.run_study(study))
    assert 60 * minutes >= 0.99 * seconds  # starting takes some real time too
    evaluations = 2 * (3 + 2 * 2 + 2 * 1) * 2 * 5
    # Each reading of the clock adds a little, but far less than a step.
    assert round(seconds / STEP_SECONDS) == 2 * (300 + 2 * 200 + 2 * 100) + evaluations
    kibibytes = float(re.search(r"Disk +([\d.]+) KiB", text)[1])
    stored = sum(map(len, contents(tmp_path / "study").values()))
    assert 1024 * kibibytes == pytest.approx(stored, rel=0.15)


@pytest.mark.parametrize("flags", [["--notimed"], ["--executor=slurm"]])
def test_a_study_need_not_be_timed(tmp_path, monkeypatch, capsys, flags):
    monkeypatch.setattr("jaxrl.studies.cost.estimate", None)
    words = [x for x in arguments(tmp_path / "study") if "workers" not in x]
    assert cli.main(["study", "--config=sac_default", *words, "--dry_run", *flags]) == 0
    assert capsys.readouterr().out.endswith("in 1 job.\n")


def test_offline_sizes_and_the_command(tmp_path, capsys):
    data = save_npz(tmp_path / "data.npz", random_columns())
    assert cli.main(["offline", *arguments(tmp_path / "run", dataset=data), "--dry_run"]) == 0
    assert re.match(r"Time +\d.*\nMemory +\d.*\nDisk +\d", capsys.readouterr().out)
    cost = jaxrl.estimate_cost(OFFLINE, save_dir=tmp_path / "run", dataset=data)
    jaxrl.train(OFFLINE, save_dir=tmp_path / "run", dataset=data)
    assert_sizes_match(cost, tmp_path / "run")


@pytest.mark.slow
def test_a_regression_counts_its_best_networks(tmp_path):
    fixtures, folder = ROOT / "tests/fixtures/format_1", tmp_path / "run"
    family = shutil.copytree(fixtures / "family", tmp_path / "family")
    stored = json.loads((fixtures / "regression/config.json").read_text())
    config = {"algo": stored["algo"], **stored["hyperparameters"], "family": family}
    config |= {"seeds": (0,), "workers": 0, "batch_size": 8, "max_steps": 60, "tqdm": False}
    config |= dict.fromkeys(("validation_interval", "checkpoint_freq", "eval_interval"), 20)
    cost = jaxrl.estimate_cost(config, save_dir=folder, eval_episodes=2)
    jaxrl.train(config, save_dir=folder, eval_episodes=2)
    assert_sizes_match(cost, folder)
    assert cost.phases["evaluation"] > 0


def test_a_jax_environment_has_its_sizes_too(tmp_path):
    cost = cost_of(tmp_path, env_name="tests.jax_toys:JaxDrift")
    train(tmp_path, env_name="tests.jax_toys:JaxDrift")
    assert_sizes_match(cost, tmp_path)


@pytest.mark.slow
def test_frames_are_counted_once_each(tmp_path, monkeypatch):
    monkeypatch.setattr(timed_loop, "COLLECTING_SECONDS", 1)
    pixels = {"env_name": "tests.pixel_toys:Stripes", "pixels": True, "eval_interval": 0}
    pixels |= {"start_training": 200, "max_steps": 150, "algo": "drq", "diagnostics_interval": 0}
    pixels |= {"encoder": {"kind": "conv", "channels": (2,), "strides": (2,)}, "latent_dim": 4}
    cost = cost_of(tmp_path, **pixels)
    train(tmp_path, **pixels)
    assert_sizes_match(cost, tmp_path, replay=0.1)


def test_nothing_outside_hears_of_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxrl.storage.wandb_mirror.WandbMirror.__init__", None)
    watched = {"callbacks": {"ear": {"kind": listen}}, "wandb": True, "tensorboard": True}
    cost = cost_of(None, **watched, resets=True, reset_interval=50)
    assert heard == []
    assert list(tmp_path.iterdir()) == []
    assert "none of them was run" in str(cost)
    assert cost.phases["interventions"] > 0
    assert "disk has room for only 10 bytes" in str(dataclasses.replace(cost, free_disk_bytes=10))


def test_episodes_that_may_grow_get_a_second_figure(tmp_path):
    cost = cost_of(tmp_path, **PAID, max_episode_steps=500)
    evaluating = 3 * 2 * 2 * STEP_SECONDS
    assert cost.most_seconds - cost.seconds == pytest.approx(evaluating * (500 - 5), rel=0.001)
    assert "if evaluation episodes reach their time limit" in str(cost)


def test_a_run_that_fails_is_named(tmp_path):
    with pytest.raises(UserError, match="Seed 1 failed while it was timed: its environment"):
        cost_of(tmp_path, env_kwargs={"trouble": ("raise", 1, 1)})
    with pytest.raises(UserError, match=r"jaxrl\.estimate_cost"):
        train(tmp_path, dry_run=True)


@pytest.mark.slow
def test_workers_rehearse_and_leave_nothing(tmp_path):
    words = arguments(tmp_path / "run", workers=2, vmap_width=1, start_training=400)
    command = [sys.executable, "-m", "jaxrl", "train", *words, "--eval_interval=100", "--dry_run"]
    text = subprocess.run(command, cwd=ROOT, text=True, capture_output=True, check=True).stdout
    assert "for 2 runs in 2 jobs" in text
    assert "at the peak of all processes" in text
    assert list(tmp_path.iterdir()) == []


def test_the_queue():
    def jobs(*seconds):
        return [Work(x, reserved=10, memory=7) for x in seconds]

    assert play_queue(jobs(5, 1, 1, 4), at_once=2, room=100, lanes=2) == (6, 14)
    assert play_queue(jobs(5, 1, 1, 4), at_once=2, room=15, lanes=2) == (11, 7)
    assert play_queue(jobs(4, 4, 2), at_once=3, room=100, lanes=2) == (5, 21)
    trunk = Work(5, 10, 7, folders=frozenset({"trunk"}))
    branch = Work(3, 10, 7, parents=frozenset({"trunk"}))
    assert play_queue([branch, branch, trunk], at_once=3, room=100, lanes=3) == (8, 14)


def test_counts_agree_with_going_through_the_steps():
    settings = Settings(max_steps=1005, checkpoint_freq=60, keep_interval=90, keep_steps=(7, 120))
    saved = [x for x in range(51, 1006) if x % 60 == 0 or x % 90 == 0 or x in (7, 120, 1005)]
    assert disk.count_saves(settings, 50) == len(saved)
    settings = Settings(start_training=100, interventions={"redo": {"every_steps": 7}})
    regime = Regime.create(Spec.create(2, [-1], [1]), settings)
    for stop in (50, 500, 50_000):
        due = sum(step % 7 == 0 for step in range(100, stop + 1))
        assert count_interventions(Plan.create(settings), regime, 0, stop) == due


def test_figures_are_easy_to_read():
    assert [duration(x) for x in (72, 900, 9000)] == [
        "72.0 seconds (0.0200 hours)",
        "15.0 minutes (0.25 hours)",
        "2.50 hours",
    ]
    assert [size(x) for x in (12, 1536, 700 * 2**30)] == ["12 bytes", "1.50 KiB", "700 GiB"]
