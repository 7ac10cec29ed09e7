"""Which wandb run a seed writes to, with a stand-in for wandb's server."""

import json
import shutil
from unittest import mock

import pytest
import wandb

from jaxrl import UserError
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.wandb_mirror import WandbMirror
from tests.support import ROOT


class Server:
    """Keeps each run's steps. As wandb does, it refuses the id of a deleted run for good."""

    def __init__(self):
        self.steps, self.deleted, self.is_down = {}, set(), False

    def init(self, id, **_):
        if self.is_down or id in self.deleted:
            raise wandb.errors.CommError("Run initialization has timed out")
        steps = self.steps.setdefault(id, [])
        run = mock.Mock(resumed=bool(steps), summary={"step": max(steps, default=0)})
        run.log = lambda row: steps.append(row["step"])
        return run


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setattr(wandb, "init", server.init)
    return server


@pytest.fixture
def original(tmp_path):
    """A folder that has logged steps 30, 40 and 60."""
    return shutil.copytree(ROOT / "tests/fixtures/format_1/online", tmp_path / "original")


def launch(folder, *steps):
    mirror = WandbMirror(ResultFolder(folder), [0], "project", "")
    for step in steps:
        ResultFolder(folder).run(0).logs.append({"step": step})
        mirror.log(0, {"step": step})
    mirror.close()


def test_a_folder_keeps_its_run_when_it_is_resumed_or_renamed(server, original, capsys):
    launch(original, 70)
    launch(original, 80)
    launch(original.rename(original.with_name("renamed")), 90)
    assert list(server.steps.values()) == [[30, 40, 60, 70, 80, 90]]
    assert capsys.readouterr().err == ""


def test_a_deleted_run_is_replaced_once_with_all_rows(server, original, capsys):
    launch(original, 70)
    server.deleted, server.steps = set(server.steps), {}
    launch(original, 80)
    launch(original, 90)
    assert list(server.steps.values()) == [[30, 40, 60, 70, 80, 90]]
    (line,) = capsys.readouterr().err.splitlines()
    assert "is deleted or will not open" in line


@pytest.mark.parametrize("was_mirrored", [True, False])
def test_a_copy_leaves_the_originals_run_alone(server, original, was_mirrored):
    if was_mirrored:
        launch(original)
    copy = shutil.copytree(original, original.parent / "elsewhere/original")
    launch(copy, 75)
    launch(copy, 85)
    launch(original, 70)
    assert sorted(server.steps.values()) == [[30, 40, 60, 70], [30, 40, 60, 75, 85]]


def test_a_server_that_is_down_costs_no_run(server, original):
    launch(original)
    server.is_down = True
    with pytest.raises(UserError, match="Cannot start wandb"):
        launch(original)
    server.is_down = False
    launch(original, 70)
    assert list(server.steps.values()) == [[30, 40, 60, 70]]


def test_a_folder_that_the_first_release_mirrored_keeps_its_run(server, original):
    run_id = json.loads((original / "config.json").read_text())["id"] + "-0"
    (original / f"wandb/run-20260101_120000-{run_id}").mkdir(parents=True)
    server.steps[run_id] = [30, 40, 60]
    launch(original, 70)
    assert server.steps == {run_id: [30, 40, 60, 70]}
