"""Callbacks see their runs' events, and stop them exactly."""

import json
import math
import signal
import subprocess
import sys
from typing import ClassVar

import pytest

import jaxrl
from examples.custom_callback import StopAtReturn
from jaxrl import UserError
from jaxrl.callbacks import Callback, Failed, Logged, Progress, Saved, Stopped
from jaxrl.config import load_config
from jaxrl.storage.checkpoints import Checkpoints
from jaxrl.storage.folder import ResultFolder
from tests import toys
from tests.support import (
    ROOT,
    TINY,
    assert_same_outcome,
    contents,
    finish,
    saved_step,
    start,
    train,
    train_offline,
)

SEEN = []


@pytest.fixture(autouse=True)
def _nothing_seen():
    SEEN.clear()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """Folders that were trained without callbacks, by their last step."""
    folders = {steps: tmp_path_factory.mktemp("plain") / "results" for steps in (200, 300)}
    for steps, folder in folders.items():
        train(folder, max_steps=steps)
    return folders


def record(event):
    SEEN.append(event)


def stop_at(event, step, seed=0):
    return isinstance(event, Logged) and event.seed == seed and event.step >= step


def stopping(step=200):
    return {"halt": {"kind": stop_at, "step": step}}


class Spoiler(Callback):
    may_stop: ClassVar[bool] = False

    def __call__(self, event):
        if isinstance(event, Logged):
            event.row.clear()
        return True

    def close(self):
        SEEN.append("closed")


class Recorder:
    def __call__(self, event):
        SEEN.append(event)


class Fragile(Callback):
    step: int = 200
    is_mended: ClassVar[bool] = False

    def __call__(self, event):
        if stop_at(event, self.step) and not self.is_mended:
            return event.row["no such metric"]
        return stop_at(event, self.step)


def rows_seen(seed):
    return [(x.step, x.replayed) for x in SEEN if isinstance(x, Logged) and x.seed == seed]


def test_callbacks_see_every_event_of_their_run_and_change_nothing(folder, plain):
    results = train(folder, callbacks=[Spoiler, record])
    assert_same_outcome(folder, plain[300])
    assert SEEN.count("closed") == 2
    events = [x for x in SEEN if x != "closed"]
    assert {x.folder for x in events} == {folder}
    for seed, run in results.runs.items():
        own = [x for x in events if x.seed == seed]
        rows = [x.row for x in own if isinstance(x, Logged)]
        assert [{k: None if x != x else x for k, x in row.items()} for row in rows] == run.rows
        assert [x.step for x in own if isinstance(x, Saved)] == [0, 100, 200, 300]
        assert [x.seeds for x in own if isinstance(x, Progress)][-1] == (seed,)
        assert run.stopped_by is None


def test_a_failure_is_its_runs_last_event(folder):
    train(folder, callbacks=record, env_kwargs={"trouble": ("raise", 1, 30)}, max_steps=50)
    last = [x for x in SEEN if x.seed == 1][-1]
    assert (type(last), last.step, last.folder) == (Failed, 30, folder)


@pytest.mark.parametrize("background", [False, True])
def test_a_run_stops_at_its_row_and_the_others_keep_their_bits(folder, plain, background):
    changes = {"background_eval": background, "checkpoint_freq": 0}
    results = train(folder, callbacks=stopping() | {"record": record}, **changes)
    assert [(x.step, x.stopped_by) for x in results.runs.values()] == [(200, "halt"), (300, None)]
    assert_same_outcome(folder, plain[200], seeds=[0])
    assert_same_outcome(folder, plain[300], seeds=[1])
    last = [x for x in SEEN if x.seed == 0][-2:]
    assert [(type(x), x.step) for x in last] == [(Saved, 200), (Stopped, 200)]


def test_a_stopped_run_stays_so_until_its_callback_changes(folder, plain, capsys):
    train(folder, callbacks=stopping(100))
    before = contents(folder)
    train(folder, callbacks=stopping(100))
    assert contents(folder) == before
    assert "the callback 'halt' has stopped" in capsys.readouterr().err
    files, changed = ResultFolder(folder).run(0), load_config(TINY, {"callbacks": stopping()})
    assert files.has_reached(300)
    assert not files.has_reached(300, changed.settings)

    assert train(folder, callbacks=stopping()).runs[0].step == 200
    assert train(folder, callbacks=stopping(), **{"callbacks.halt": None}).runs[0].step == 300
    assert files.stop() is None
    assert_same_outcome(folder, plain[300])


def test_the_example_keeps_its_patience_over_resumes(folder, plain):
    solved = {"kind": StopAtReturn, "target": -1e6, "patience": 2}
    train(folder, max_steps=120)  # callbacks may be added to any folder
    for steps in (170, 200, 300):
        results = train(folder, max_steps=steps, callbacks={"solved": solved})
    assert [(x.step, x.stopped_by) for x in results.runs.values()] == [(200, "solved")] * 2
    assert_same_outcome(folder, plain[200])


def test_the_example_stops_at_its_return_and_no_sooner(folder, plain):
    rows = ResultFolder(plain[300]).run(0).logs.rows()
    best = max((row for row in rows if "return" in row), key=lambda row: row["return"])
    changes = {"callbacks.solved.patience": 1, "callbacks.solved.target": best["return"]}
    config = ROOT / "examples/custom_callback.py"
    run = jaxrl.train(config, save_dir=folder, **TINY | changes).runs[0]
    assert (run.step, run.stopped_by) == (best["step"], "solved")
    assert len(config.read_text().splitlines()) < 25


def test_a_resume_replays_rows_to_classes_and_not_to_functions(folder):
    train(folder, max_steps=100)
    train(folder, max_steps=150, callbacks=Recorder)
    assert rows_seen(0) == [(50, True), (100, True), (150, False)]
    SEEN.clear()
    train(folder, max_steps=200, callbacks=record)
    assert rows_seen(0) == [(200, False)]


def test_a_value_that_is_not_finite_is_nan_both_live_and_replayed(folder):
    for steps in (1, 2):
        train(folder, max_steps=steps, log_interval=1, seeds=[0], callbacks=Recorder)
    assert [math.isnan(x.row["train_return"]) for x in SEEN if isinstance(x, Logged)] == [True] * 3


@pytest.mark.parametrize("after_saving", [False, True])
def test_a_crash_while_stopping_changes_nothing(folder, plain, monkeypatch, after_saving):
    save = Checkpoints.save

    def crashing(self, step, *arguments, **options):
        checkpoint = save(self, step, *arguments, **options) if step < 200 or after_saving else None
        if step == 200:
            raise ZeroDivisionError
        return checkpoint

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save", crashing)
        with pytest.raises(ZeroDivisionError):
            train(folder, callbacks=stopping())
    assert ResultFolder(folder).run(0).has_reached(300) == after_saving
    assert train(folder, callbacks=stopping()).runs[0].stopped_by == "halt"
    assert_same_outcome(folder, plain[200], seeds=[0])
    assert_same_outcome(folder, plain[300], seeds=[1])


def test_a_signal_during_the_deciding_evaluation_changes_nothing(folder, plain, monkeypatch):
    def interrupt(self, action):
        is_evaluating = ResultFolder(folder).run(0).logs.latest_step() == 200
        if is_evaluating and not sent:
            sent.append(signal.raise_signal(signal.SIGTERM))
        return step(self, action)

    step, sent = toys.Drift.step, []
    monkeypatch.setattr(toys.Drift, "step", interrupt)
    with pytest.raises(jaxrl.Interrupted):
        train(folder, callbacks=stopping())
    assert ResultFolder(folder).run(0).checkpoints.newest_intact()[0].logged_step == 199
    assert train(folder, callbacks=stopping()).runs[0].stopped_by == "halt"
    assert_same_outcome(folder, plain[200], seeds=[0])


def test_a_callback_that_raises_loses_nothing_and_gets_its_row_again(folder, plain, monkeypatch):
    message = r"(?s)Seed 0: the callback 'Fragile' failed on Logged at step 200.*no such metric"
    for _ in range(2):
        with pytest.raises(UserError, match=message):
            train(folder, callbacks=Fragile, checkpoint_freq=0)
        assert [saved_step(folder, seed) for seed in (0, 1)] == [200, 200]
    monkeypatch.setattr(Fragile, "is_mended", True)
    assert train(folder, callbacks=Fragile).runs[0].stopped_by == "Fragile"
    assert_same_outcome(folder, plain[200], seeds=[0])
    assert_same_outcome(folder, plain[300], seeds=[1])


def test_seeds_that_stopped_apart_are_refused_as_an_origin_with_a_way_out(tmp_path):
    train(tmp_path / "a", callbacks=stopping(50), max_steps=100)
    with pytest.raises(UserError, match="A callback has stopped the seeds"):
        train(tmp_path / "b", init_from=tmp_path / "a")


def test_offline_runs_stop_too(folder, dataset):
    results = train_offline(folder, dataset, callbacks=stopping(50), max_steps=100)
    assert [run.step for run in results.runs.values()] == [50, 100]


def test_callbacks_run_in_workers(folder, plain):
    entry = {"halt": {"kind": f"{__name__}:stop_at", "step": 200}}
    finish(start(folder, callbacks=entry))
    assert_same_outcome(folder, plain[200], seeds=[0])


@pytest.mark.slow
def test_callbacks_run_in_a_studys_jobs(folder):
    config = {k: x for k, x in TINY.items() if k != "workers"}
    config["callbacks"] = stopping(jaxrl.grid(50, 100))
    runs = jaxrl.run_study(config, save_dir=folder, seeds=[0], max_steps=150, jobs=1)
    assert [saved_step(folder / run.point.path, 0) for run in runs] == [50, 100]
    assert {run.state for run in runs} <= {"done", "stopped"}


def test_a_scripts_own_callback_runs_in_that_script(folder):
    script = f"""
from jaxrl.callbacks import Saved
import sys
assert "jax" not in sys.modules
from tests import support
class Mine:
    def __call__(self, event):
        return isinstance(event, Saved)
results = support.train({str(folder)!r}, workers=None, callbacks=[Mine])
assert (results.runs[0].step, results.runs[0].stopped_by) == (0, "Mine")
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("callbacks", "message"),
    [
        ({"tensorbord": {}}, "Did you mean 'tensorboard'"),
        ({"mine": {}}, "Give your class or function as its kind"),
        (f"{__name__}:stop_att", "Did you mean 'stop_at'"),
        ({"kind": stop_at, "stepp": 1}, "Did you mean 'step'"),
        ({"kind": StopAtReturn, "targte": 1}, "Did you mean 'target'"),
        ({"kind": StopAtReturn, "target": "high"}, "target cannot be 'high'"),
        ({"kind": record, "step": 1}, "takes none"),
        (stop_at, "missing a required argument: 'step'"),
        (toys.Drift, "must be a function of an event, or a class"),
        ({"mine": 3}, "In the callback 'mine': Give a class"),
        ([record, record], "lists record twice"),
        (lambda event: None, "cannot be found again by name"),
    ],
)
def test_mistakes_are_refused_before_there_is_a_folder(folder, callbacks, message):
    with pytest.raises(UserError, match=message):
        train(folder, callbacks=callbacks)
    assert not folder.exists()


def test_the_code_that_a_folder_names_is_never_imported(tmp_path, monkeypatch):
    theirs = tmp_path / "theirs"
    train(theirs, callbacks=stopping(50), max_steps=50)
    (tmp_path / "their_code.py").write_text("open('imported', 'w').close()")
    config = json.loads((theirs / "config.json").read_text())
    config["settings"]["callbacks"]["halt"]["kind"] = "their_code:stop"
    config["settings"]["sampler"] = {"kind": "their_code:Sampler"}
    (theirs / "config.json").write_text(json.dumps(config))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    assert jaxrl.load_policy(theirs, 0)([0.0, 0.0]).shape == (2,)
    train(tmp_path / "ours", init_from=theirs, max_steps=0)
    with pytest.raises(UserError, match="sampler is None here"):
        train(theirs)
    assert not (tmp_path / "imported").exists()
