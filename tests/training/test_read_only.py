"""A read-only folder can be read in every way, and writing into it gets one plain message."""

import contextlib
import ctypes
import json
import os
import shutil
import sys

import pytest

import jaxrl
from jaxrl import cli
from jaxrl.analysis import output
from tests.support import arguments, contents, train

CAPABILITY_VERSION, CAP_DAC_OVERRIDE = 0x20080522, 1  # from <linux/capability.h>


@contextlib.contextmanager
def bound_by_permissions():
    """Takes from root its right to write anywhere, in this thread. Others have no such right."""
    if os.geteuid() != 0:
        yield
        return
    if sys.platform != "linux":
        pytest.skip("root may write anywhere")
    libc = ctypes.CDLL(None)
    header, sets = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    effective = sets[0]
    sets[0] &= ~(1 << CAP_DAC_OVERRIDE)
    assert libc.capset(header, sets) == 0
    try:
        yield
    finally:
        sets[0] = effective
        libc.capset(header, sets)


@contextlib.contextmanager
def read_only(folder):
    before, paths = contents(folder), [folder, *folder.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    try:
        with bound_by_permissions():
            yield
    finally:
        for path in paths:
            path.chmod(path.stat().st_mode | 0o200)
    assert contents(folder) == before


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A folder with the result folder `run` and the study `study`."""
    folder = tmp_path_factory.mktemp("archive")
    train(folder / "run", max_steps=100)
    assert cli.main(study(folder / "study", max_steps=100)) == 0
    return folder


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    monkeypatch.setattr(output, "plots_of", lambda report: ())


def study(folder, **changes):
    return ["study", "--config=sac_default", *arguments(folder, **changes)]


def test_reading_works(archive, tmp_path, capsys):
    run = archive / "run"
    commands = [
        ["report", run],
        ["report", archive / "study", "--out", tmp_path / "report"],
        ["study", "--status", archive / "study"],
        [*study(archive / "study"), "--dry_run"],
        ["evaluate", run, "--episodes=1"],
        ["export", run, "--seed=0", "--out", tmp_path / "policy.safetensors"],
        ["record", tmp_path / "played", "--run", run, "--episodes=1"],
        ["record", tmp_path / "replayed", "--run", run, "--replay", "--seeds=0"],
        ["train", *arguments(tmp_path / "tuned", init_from=run, max_steps=0)],
    ]
    with read_only(archive):
        for words in commands:
            assert cli.main(list(map(str, words))) == 0, capsys.readouterr().err
        assert jaxrl.load_policy(run, 0).step == 100
        assert jaxrl.load_results(run).steps.tolist() == [100]
    assert "2 runs: 2 done." in capsys.readouterr().out
    assert jaxrl.load_policy(tmp_path / "policy.safetensors").step == 100
    (method,) = json.loads((tmp_path / "report/report.json").read_text()).values()
    assert method["runs"] == 2


@pytest.mark.parametrize(
    "words",
    [
        ["train", *arguments("ARCHIVE/new")],
        ["train", *arguments("ARCHIVE/run")],
        ["train", *arguments("ARCHIVE/run", start_from_scratch=True)],
        study("ARCHIVE/new"),
        study("ARCHIVE/study"),
        ["report", "ARCHIVE/run", "--out=ARCHIVE/run/report"],
        ["export", "ARCHIVE/run", "--seed=0", "--out=ARCHIVE/policy.safetensors"],
        ["record", "ARCHIVE/data", "--run=ARCHIVE/run", "--episodes=1"],
    ],
    ids=["train", "resume", "anew", "study", "resumed study", "report", "export", "record"],
)
def test_writing_gets_one_message(archive, capsys, words):
    with read_only(archive):
        assert cli.main([word.replace("ARCHIVE", str(archive)) for word in words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Error: Cannot write {archive}")
    assert "Permission denied. Choose a place where you may write." in line


def test_a_read_only_seed_in_a_writable_folder_gets_that_message(archive, tmp_path, capsys):
    run = shutil.copytree(archive / "run", tmp_path / "run")
    with read_only(run / "seed_1"):
        assert cli.main(["train", *arguments(run)]) == 2
    assert capsys.readouterr().err.splitlines()[-1].startswith(f"Error: Cannot write {run}/seed_1")
