"""A simulator that hangs or crashes is named, spares the other seeds, and cannot block a stop."""

import contextlib
import os
import signal
import threading
import time

import numpy as np
import pytest

from jaxrl import Interrupted, UserError
from jaxrl.config.settings import Settings
from jaxrl.envs import env_maker, watchdog
from jaxrl.envs.beacon import Beacon
from jaxrl.envs.rounds import play_round
from jaxrl.jobs.simulators import start_simulators
from jaxrl.launch import signals
from tests.support import assert_same_outcome, finish, saved_step, start, train, wait_until
from tests.troubles import EPISODES_OF_SEED_1

TROUBLED = "tests.troubles:Troubled"


def seconds_until_hung(watch):
    return next((seconds for seconds in range(1000) if watch.verdict(1)), None)


def test_a_long_call_gets_one_note_well_before_it_is_given_up():
    beacon, notes = Beacon(), []
    watch = watchdog.Watch(beacon, 300, tell=notes.append)
    for _ in range(1000):  # quick calls
        beacon.announce(0)
        assert watch.verdict(1) is None
    assert notes == []
    beacon.announce(0)
    assert seconds_until_hung(watch) == 300
    (text,) = notes
    assert "no answer for 20 seconds" in text
    assert "after 300 seconds (--env_timeout)" in text


@pytest.mark.parametrize(("usual", "patience"), [(0, 10), (60, 120)])
def test_a_stop_waits_only_as_long_as_the_simulator_may_need(usual, patience):
    beacon, stops = Beacon(), []
    watch = watchdog.Watch(beacon, 0, lambda: bool(stops))
    beacon.announce(0)
    assert not any(watch.verdict(1) for _ in range(usual + 1))
    stops.append(signal.SIGTERM)
    beacon.announce(0)
    assert seconds_until_hung(watch) == patience


def test_after_a_late_stop_the_parent_lets_its_worker_end_the_call_and_save():
    beacon, stops = Beacon(), []
    watch = watchdog.Watch(beacon, 300, lambda: bool(stops), margin=5)
    beacon.announce(0)
    assert not any(watch.verdict(1) for _ in range(100))
    stops.append(signal.SIGTERM)
    assert seconds_until_hung(watch) == 5


@pytest.mark.parametrize("env_workers", [0, 1])
@pytest.mark.parametrize("where", ["made", "reset", "step"])
def test_only_the_environment_that_hangs_is_lost(where, env_workers):
    healthy, settings = (
        env_maker("tests.toys:Drift"),
        Settings(env_workers=env_workers, env_timeout=1),
    )
    with contextlib.ExitStack() as resources:
        simulators = start_simulators(settings, 2, 0, None, False, lambda: False, resources)
        envs = simulators.for_training(healthy().spec, 2)
        envs.assign(0, healthy)
        play_round(envs, {0: 0}, np.zeros_like)
        envs.assign(1, env_maker(TROUBLED, {"where": where}))
        result = play_round(envs, {0: 0, 1: EPISODES_OF_SEED_1["step"]}, np.zeros_like)
    assert (list(result.finished), list(result.crashes)) == ([0], [1])
    assert result.crashes[1].reason == "hung: it gave no answer for 1 seconds (--env_timeout)"
    assert env_workers or "time.sleep" in result.crashes[1].traceback


def test_a_hang_on_closing_is_left_behind():
    make_env, threads = env_maker(TROUBLED, {"where": "close"}), threading.active_count()
    with contextlib.ExitStack() as resources:
        settings = Settings(env_timeout=0.5)
        simulators = start_simulators(settings, 1, 0, None, False, lambda: False, resources)
        envs = simulators.for_training(make_env().spec, 1)
        envs.assign(0, make_env)
        assert play_round(envs, {0: 0}, np.zeros_like).finished
    assert threading.active_count() == threads


def test_a_hang_before_training_is_refused(folder, monkeypatch):
    monkeypatch.setattr(watchdog, "PARENTS_MARGIN", 0)
    with pytest.raises(UserError, match=r"made and tried out, environment .*Troubled hung"):
        train(folder, env_name=TROUBLED, env_kwargs={"where": "made"}, env_timeout=0.5)
    assert not folder.exists()


def test_a_hang_in_an_evaluation_costs_one_score(folder, capsys):
    results = train(folder, env_name=TROUBLED, env_kwargs={"where": "evaluation"}, env_timeout=1)
    assert "Seed 1 has no score at step 100: its environment hung" in capsys.readouterr().err
    assert [list(x.series("return")) for x in results.runs.values()] == [
        [100, 200, 300],
        [200, 300],
    ]


@pytest.mark.parametrize(("where", "env_workers"), [("step", 0), ("step", 1), ("evaluation", 0)])
def test_one_signal_ends_a_hang_and_every_seed_resumes(tmp_path, monkeypatch, where, env_workers):
    def signal_once_it_hangs():
        wait_until(mark.exists)
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(watchdog, "SECONDS_WHEN_STOPPING", 1)
    stopped, mark = tmp_path / "stopped", tmp_path / "mark"
    settings = {"env_name": TROUBLED, "env_kwargs": {"where": where, "mark": str(mark)}}
    threading.Thread(target=signal_once_it_hangs, daemon=True).start()
    with pytest.raises(Interrupted) as interruption:
        train(stopped, env_workers=env_workers, **settings)
    assert interruption.value.results.runs[1].failure is None
    assert saved_step(stopped, 0) > 0
    for folder in (stopped, tmp_path / "straight"):
        train(folder, **settings)
    assert_same_outcome(stopped, tmp_path / "straight")


def test_three_sigterms_leave_even_native_code(folder, tmp_path):
    mark = tmp_path / "mark"
    trouble = {"where": "step", "how": "native", "mark": str(mark)}
    process = start(folder, env_name=TROUBLED, env_kwargs=trouble, env_timeout=0)
    wait_until(mark.exists)
    for _ in range(3):
        process.terminate()
        time.sleep(1)
    assert "Traceback" not in finish(process, 128 + signal.SIGTERM)


def test_the_echoes_of_one_sigterm_leave_time_to_save(monkeypatch):
    monkeypatch.setattr(signals, "ECHO_SECONDS", 1000)
    with signals.collected_signals(impatient=True) as received:
        for _ in range(4):
            signal.raise_signal(signal.SIGTERM)
    assert len(received) == 4


@pytest.mark.slow
def test_a_hang_in_native_code_restarts_the_worker(folder, tmp_path):
    trouble = {"where": "step", "how": "native", "mark": str(tmp_path / "mark")}
    output = finish(start(folder, env_name=TROUBLED, env_kwargs=trouble, env_timeout=3))
    assert "A simulator hung: it gave no answer for 3 seconds (--env_timeout). Resuming" in output
    assert [saved_step(folder, seed) for seed in (0, 1)] == [300, 300]


def test_a_segfault_in_one_of_three_simulator_processes_spares_the_other_seeds(tmp_path):
    trouble = {"env_name": TROUBLED, "env_kwargs": {"where": "step", "how": "segfault"}}
    results = train(tmp_path / "mixed", seeds=(0, 1, 2), env_workers=3, **trouble)
    assert "ended by signal 11" in results.runs[1].failure.reason
    train(tmp_path / "clean", seeds=(0, 2))
    assert_same_outcome(tmp_path / "mixed", tmp_path / "clean", seeds=[0, 2])
