"""A hundred SIGKILLs at random moments change no bit. `pytest -s` lists them.

The moments differ in every run of these tests. Most follow a random amount of saved progress, so
they are spread over the whole run on a machine of any speed.
"""

import contextlib
import operator
import os
import random
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import ROOT, arguments, assert_same_outcome, group_members, wait_until

pytestmark = pytest.mark.slow

# For each case: whom to kill, and whether while the command starts or once it has saved anew.
KILLS = [
    *[("group", "starting")] * 3,
    *[("launcher", "starting")] * 1,
    *[("group", "running")] * 7,
    *[("launcher", "running")] * 4,
    *[("worker", "running")] * 5,
]
# Checkpoints fall between log rows and within episodes, and the buffer wraps many times.
OFTEN = {"checkpoint_freq": 35, "eval_interval": 50, "log_interval": 30, "max_steps": 2500}
OFTEN |= {"diagnostics_interval": 0, "workers": 1}
ENCODER = {"encoder": {"channels": (4,), "features": 8}}
CASES = {
    "vector": {
        "seeds": (0, 1, 2),
        "workers": 2,
        "max_steps": 2000,
        "prioritized": True,
        "n_step": 3,
        "resets": True,
        "reset_interval": 350,
    },
    "pixel": {
        "algo": "ddpg",
        "env_name": "tests.pixel_toys:Stripes",
        "env_kwargs": {"size": 8, "length": 13},
        "pixels": True,
        "random_shift": 1,
        "actor_network": ENCODER,
        "critic_network": ENCODER,
    },
    "offline": {
        "validation_fraction": 0.2,
        "max_steps": 7500,
        "checkpoint_freq": 105,
        "eval_interval": 150,
        "log_interval": 90,
    },
    "sequence": {
        "algo": "td3",
        "tasks": ",".join(["tests.toys:Drift", "tests.toys:Windy"] * 10),
        "env_name": None,
        "steps_per_task": 125,
        "observation_normalizer": "running",
        "actor_lr": {"kind": "linear", "start": 1e-3, "end": 1e-4, "steps": 100, "restart": True},
    },
    "study": {
        "algo": "ddpg",
        "tau": "grid(0.01, 0.1)",
        "workers": 2,
        "max_steps": 1100,
        "branch_step": 500,
        "branches": {"actor_lr": 1e-3},
    },
}
SIGNS_OF_LOSS = ("not exact", "damaged", "has lost", "begins anew", "has no score")


class Command:
    """One command line on one folder, which is typed again whenever it has been cut short."""

    def __init__(self, case, folder, **changes):
        name = case if case in ("offline", "study") else "train"
        words = arguments(folder, **OFTEN | CASES[case] | changes)
        if case == "study":
            words += ["--config", "ddpg_default"]
        self._words = [sys.executable, "-m", "jaxrl", name, *words]
        self.folder, self._log = folder, folder.with_suffix(".log")
        self._process, self._may_fail = None, False
        self.start_seconds = None  # from the latest start to its first new checkpoint

    @property
    def output(self):
        return self._log.read_text()

    def saved_steps(self):
        """The step of each run's newest checkpoint."""
        steps = {}
        for pattern in ("seed_*", "*/*/seed_*"):
            for path in self.folder.glob(f"{pattern}/checkpoints/step_*"):
                steps[path.parent] = max(steps.get(path.parent, 0), int(path.stem.split("_")[1]))
        return [step for _, step in sorted(steps.items())]

    def progress(self):
        return sum(self.saved_steps())

    def run_until(self, condition):
        """Keeps the command running until `condition` holds. Returns False if it finishes first."""
        deadline = time.monotonic() + 1200
        while True:
            if self._process is None:
                self._start()
            if (status := self._process.poll()) is not None:
                assert status == 0 or (self._may_fail and status in (1, 2)), self.output
                self.close()
                if status == 0:
                    return False
                continue
            if self._progress_at_start is not None and self.progress() > self._progress_at_start:
                self.start_seconds, self._progress_at_start = time.monotonic() - self._began, None
            if condition():
                return True
            assert time.monotonic() < deadline, self.output
            time.sleep(0.01)

    def finish(self):
        self.run_until(lambda: False)

    def kill(self, victim):
        """Sends SIGKILL, and returns whether a process has been seen to die of it."""
        process = self._process
        if victim == "worker":
            return self._kill_a_worker()
        (os.killpg if victim == "group" else os.kill)(process.pid, signal.SIGKILL)
        status = process.wait()
        wait_until(lambda: not group_members(process))  # workers must follow their launcher
        self._process = None
        return status == -signal.SIGKILL

    def close(self):
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def _kill_a_worker(self):
        """The launcher then starts the job again, or lets its other jobs end and then fails."""
        launcher, report = self._process, "was ended by signal 9"
        reports, workers = self.output.count(report), psutil.Process(launcher.pid).children()
        if not workers:
            return False
        self._may_fail = True
        with contextlib.suppress(psutil.NoSuchProcess):
            random.choice(workers).kill()
        wait_until(lambda: launcher.poll() is not None or self.output.count(report) > reports)
        return self.output.count(report) > reports

    def _start(self):
        self._progress_at_start, self._began = self.progress(), time.monotonic()
        with self._log.open("a") as log:
            pipes = {"stdout": log, "stderr": log}
            self._process = subprocess.Popen(self._words, cwd=ROOT, start_new_session=True, **pipes)
        self._may_fail = False


def is_past(seconds):
    moment = time.monotonic() + seconds
    return lambda: time.monotonic() >= moment


def reach_a_moment_of_starting(command, seconds):
    """Late moments are likelier, since the early ones only import. Returns False at the end."""
    before, is_time = command.progress(), is_past(random.triangular(0, seconds, seconds))
    return command.run_until(lambda: is_time() or command.progress() > before)


def reach_a_moment_of_running(command, mean_steps):
    """Waits for some new checkpoints, and then for up to twice as long as the next one takes."""
    target = command.progress() + random.uniform(0, 2 * mean_steps)
    if not command.run_until(lambda: command.progress() > target):
        return False
    reached, began = command.progress(), time.monotonic()
    if not command.run_until(lambda: command.progress() > reached):
        return False
    return command.run_until(is_past(random.uniform(0, 2 * min(time.monotonic() - began, 0.2))))


def interrupted_work(folder):
    """Tells from the files what the runs were doing."""
    if any(folder.rglob(".*.tmp")):
        return "writing a file"
    for timing in folder.rglob("timing.jsonl"):
        logs = (x.read_text() if x.exists() else "" for x in (timing, timing.with_stem("metrics")))
        if operator.gt(*(text.count("\n") for text in logs)):
            return "evaluating"
    return "other work"


def assert_same_results(killed, straight):
    assert [x for x in SIGNS_OF_LOSS if x in killed.output] == [], killed.output
    assert killed.saved_steps() == straight.saved_steps(), killed.output
    for run in straight.folder.rglob("seed_*"):
        ours = killed.folder / run.parent.relative_to(straight.folder)
        assert_same_outcome(ours, run.parent, [int(run.name.removeprefix("seed_"))])


@pytest.mark.parametrize("case", CASES)
def test_twenty_kills_change_no_bit(tmp_path, dataset, request, case):
    def new_command(name):
        command = Command(
            case, tmp_path / name, **{"dataset": dataset} if case == "offline" else {}
        )
        request.addfinalizer(command.close)
        return command

    straight = new_command("straight")  # which also fills the compilation cache
    straight.finish()
    assert set(straight.saved_steps()) == {(OFTEN | CASES[case])["max_steps"]}, straight.output

    # The first kill meets a folder that is only just being made.
    left, hits = [KILLS[0], *random.sample(KILLS[1:], len(KILLS) - 1)], []
    while left:  # a run that ends too soon is compared too, and another takes the other kills
        killed = new_command(f"killed_{len(list(tmp_path.glob('killed_*.log')))}")
        while left:
            victim, when = left[0]
            if when == "starting":
                seconds = killed.start_seconds or straight.start_seconds
                is_running = reach_a_moment_of_starting(killed, seconds)
            else:
                share = (straight.progress() - killed.progress()) / (len(left) + 4)
                is_running = reach_a_moment_of_running(killed, share)
            if not is_running:
                break
            if killed.kill(victim):
                left.pop(0)
                hits.append(steps := tuple(killed.saved_steps()))
                work = interrupted_work(killed.folder) if victim != "worker" else "unknown work"
                print(f"{case} {len(hits)}: {victim}, {when}, in {work}, saved at {steps}")
        else:
            killed.finish()
        assert_same_results(killed, straight)
    assert len(hits) == 20
    assert len(set(hits)) >= 14
