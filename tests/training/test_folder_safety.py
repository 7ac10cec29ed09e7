"""Promise 5: nothing is lost."""

import errno
import json
import os
import shutil

import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.config.settings import Settings
from jaxrl.storage import tensors
from jaxrl.storage.folder import ResultFolder
from jaxrl.storage.study_record import StudyRecord
from tests.support import assert_same_outcome, contents, cut_in_half, flip_bit, saved_step, train

NEWEST = "seed_0/checkpoints/step_000000200.safetensors"
NEWER = tensors.FORMAT_VERSION + 1


def assert_refused(folder, message, **changes):
    before = contents(folder)
    with pytest.raises(UserError, match=message):
        train(folder, **changes)
    assert contents(folder) == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: cut_in_half(folder / NEWEST),
        lambda folder: flip_bit(folder / NEWEST, -100),
        lambda folder: flip_bit(folder / "seed_0/replay/000000100-000000200.safetensors", -1),
        lambda folder: (folder / "seed_0/replay/000000100-000000200.safetensors").unlink(),
    ],
    ids=["cut", "flipped", "flipped replay", "missing replay"],
)
def test_damage_falls_back_to_the_checkpoint_before(tmp_path, capsys, damage):
    train(tmp_path / "clean")
    train(tmp_path / "damaged", max_steps=200)
    damage(tmp_path / "damaged")
    train(tmp_path / "damaged")
    said = capsys.readouterr().err
    assert "is damaged" in said
    assert "Resuming from the checkpoint at step 100" in said
    assert any((tmp_path / "damaged/seed_0/damaged").iterdir())
    assert_same_outcome(tmp_path / "clean", tmp_path / "damaged")


def test_when_every_checkpoint_is_damaged_nothing_restarts(folder):
    train(folder, max_steps=200)
    for path in folder.glob("seed_1/checkpoints/*"):
        cut_in_half(path)
    assert_refused(folder, "Every checkpoint")
    for path in folder.glob("seed_1/checkpoints/*"):
        path.unlink()
    assert_refused(folder, "logs but no checkpoint")


def test_a_newer_checkpoint_format_is_refused(folder, monkeypatch):
    train(folder, max_steps=200)
    saved = tensors.read_tensors(folder / NEWEST)
    with monkeypatch.context() as future:
        future.setattr(tensors, "FORMAT_VERSION", NEWER)
        tensors.write_tensors(folder / NEWEST, saved.arrays, saved.record)
    assert_refused(folder, f"format version {NEWER}.*Upgrade")


def test_a_newer_folder_format_is_refused(folder):
    train(folder, max_steps=10)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"format_version": NEWER}))
    assert_refused(folder, f"format version {NEWER}.*Upgrade")


@pytest.mark.parametrize("where", ["replay", "checkpoints"])
def test_a_full_disk_leaves_the_previous_checkpoint(tmp_path, monkeypatch, where):
    full, real_fsync = tmp_path / "full", os.fsync

    def fsync(descriptor):
        if any(full.glob(f"seed_*/{where}/.*.tmp")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real_fsync(descriptor)

    train(full, max_steps=100)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(UserError, match="No space left on device"):
            train(full)
    assert saved_step(full, 0) == 100
    train(full)
    train(tmp_path / "clean")
    assert_same_outcome(tmp_path / "clean", full)


@pytest.mark.parametrize(
    "change",
    [
        {"hidden_dims": (8, 4)},
        {"algo": "td3"},
        {"env_name": "tests.toys:Unrepeatable"},
        {"tau": 0.01},
        {"batch_size": 16},
        {"replay_buffer_size": 300},
        {"resets": True},
        {"vmap_width": 1},
        {"precision": "bfloat16"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_other_settings_are_refused_by_name(folder, change):
    train(folder, max_steps=10)
    assert_refused(folder, f"different experiment: {next(iter(change))} is", **change)


def test_starting_from_scratch_moves_results_aside(folder):
    train(folder, max_steps=100)
    (folder / "notes.md").write_text("mine")
    before = contents(folder / "seed_0")
    assert train(folder, max_steps=50, tau=0.01, start_from_scratch=True).runs[0].step == 50
    (aside,) = (folder / "previous").iterdir()
    assert list(contents(aside / "seed_0").values()) == list(before.values())
    assert (folder / "notes.md").read_text() == "mine"


def test_someone_elses_results_are_not_overwritten(folder):
    folder.mkdir()
    (folder / ".lock").touch()
    (folder / "0.txt").write_text("5000 1.0\n")
    assert_refused(folder, "holds results but no config.json")


def test_a_second_launch_is_refused(folder):
    with ResultFolder(folder).locked():
        assert_refused(folder, "Another process is already training")


@pytest.mark.slow
def test_a_buffer_is_only_as_large_as_the_run_can_fill(folder):
    results = train(folder, max_steps=250, replay_buffer_size=10**12)
    assert results.curves("buffer_size")[1][:, -1].tolist() == [250, 250]
    assert Settings(max_steps=1000, replay_buffer_size=10**9).buffer_capacity == 1000


def test_a_buffer_that_cannot_fit_is_refused_before_anything_is_written(folder):
    with pytest.raises(UserError, match=r"needs 72,000,\d+,\d+ bytes.*--replay_buffer_size"):
        train(folder, max_steps=10**9, replay_buffer_size=10**9, seeds=tuple(range(2000)))
    assert not folder.exists()


def test_a_shortened_log_is_reported_and_costs_no_return(tmp_path, capsys):
    train(tmp_path / "clean")
    train(tmp_path / "cut", max_steps=200)
    cut_in_half(tmp_path / "cut/seed_0/metrics.jsonl")
    flip_bit(tmp_path / "cut/seed_1/timing.jsonl", 0)
    train(tmp_path / "cut")
    assert "Seed 0: metrics.jsonl has lost" in capsys.readouterr().err
    assert (tmp_path / "cut/0.txt").read_text() == (tmp_path / "clean/0.txt").read_text()
    assert_same_outcome(tmp_path / "clean", tmp_path / "cut", seeds=[1])


@pytest.mark.parametrize(
    "change",
    [
        {"latest_launch": {}},
        {"seeds": "0"},
        {"seeds": []},
        {"origin": 5},
        {"settings": None},
        {"settings": {"vmap_width": -1}},
        {"settings": {"env_name": 5}},
    ],
)
def test_a_damaged_config_is_refused_by_key(folder, change):
    train(folder, max_steps=10)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | change))
    assert_refused(folder, f"config.json is damaged.*{next(iter(change))}")


def test_a_seeds_checkpoints_are_not_taken_for_anothers(tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    train(ours, max_steps=30)
    train(theirs, max_steps=30, tau=0.5)
    shutil.copytree(ours / "seed_0", ours / "seed_2")
    assert_refused(ours, "with seed 0, and not 2", seeds=(2,))
    shutil.copytree(theirs / "seed_1", ours / "seed_1", dirs_exist_ok=True)
    assert_refused(ours, "with tau 0.5, and not 0.005")
    with pytest.raises(UserError, match=r"with tau 0\.5"):
        jaxrl.load_policy(ours, 1)


def test_returns_without_their_run_are_moved_aside(folder):
    train(folder, seeds=(0,), max_steps=30)
    (folder / "1.txt").write_text("100 5.0\n")
    train(folder, max_steps=30)
    assert [path.read_text() for path in folder.glob("previous/*/1.txt")] == ["100 5.0\n"]


def test_a_study_is_not_taken_over_even_from_scratch(folder):
    StudyRecord().write(folder)
    with pytest.raises(UserError, match="holds a study"):
        train(folder, start_from_scratch=True)
    assert not (folder / "config.json").exists()


def test_settings_with_which_no_run_began_bind_nobody(folder):
    train(folder, seeds=(0,), max_steps=0)
    shutil.rmtree(folder / "seed_0")
    (folder / "0.txt").unlink()
    assert train(folder, tau=0.5, max_steps=30).runs[0].step == 30


def test_a_folder_that_is_older_than_an_option_had_its_default(folder):
    reset = {"reset": {"at_steps": [25]}}
    train(folder, max_steps=30, interventions=reset)
    config = json.loads((folder / "config.json").read_text())
    options = config["settings"]["interventions"]["reset"]
    del options["moments"], options["every_updates"], config["hyperparameters"]["tau"]
    config["settings"]["from_a_later_release"] = 1
    (folder / "config.json").write_text(json.dumps(config))
    other = {"reset": reset["reset"] | {"moments": "keep"}}
    assert_refused(folder, "interventions.reset.moments is 'keep' here", interventions=other)
    assert train(folder, max_steps=40, interventions=reset).runs[0].step == 40


@pytest.mark.parametrize(
    "content", ['{"step": 3, "reason": ""}', '{"step": "x", "reason": "a"}', "["]
)
def test_a_damaged_record_of_a_failure_is_still_a_failure(folder, content):
    (folder / "seed_0").mkdir(parents=True)
    (folder / "seed_0/failure.json").write_text(content)
    assert "is damaged" in ResultFolder(folder).run(0).failure().reason
