from unittest import mock

import wandb

from tests.support import train


def test_each_seed_is_one_run_of_one_group_with_every_row(folder, monkeypatch):
    groups, rows, real_log = {}, {}, wandb.Run.log

    def log(run, row):
        groups[run.name] = run.group
        rows.setdefault(run.name, []).append(row["step"])
        real_log(run, row)

    monkeypatch.setattr(wandb.Run, "log", log)
    train(folder, max_steps=100)
    assert not (folder / "wandb").exists()
    try:
        train(folder, max_steps=200, wandb=True)
    finally:
        wandb.teardown()
    assert rows == {"seed_0": [50, 100, 150, 200], "seed_1": [50, 100, 150, 200]}
    assert len(set(groups.values())) == 1
    assert len(list(folder.glob("wandb/offline-run-*"))) == 2


def test_a_mirror_that_breaks_does_not_stop_training(folder, monkeypatch, capsys):
    run = mock.Mock(resumed=False, **{"log.side_effect": ConnectionError})
    monkeypatch.setattr(wandb, "init", lambda **_: run)
    assert train(folder, wandb=True).runs[0].step == 300
    assert capsys.readouterr().err.count("wandb gets no more rows") == 2


def test_seeds_that_have_finished_are_mirrored_too(folder, monkeypatch):
    runs = {}
    monkeypatch.setattr(
        wandb, "init", lambda name, **_: runs.setdefault(name, mock.Mock(resumed=False))
    )
    train(folder, seeds=(0,), max_steps=100)
    train(folder, max_steps=100, wandb=True)
    assert {name: run.log.call_count for name, run in runs.items()} == {"seed_0": 2, "seed_1": 2}


def test_a_finished_folder_goes_to_the_project_that_this_launch_names(folder, monkeypatch):
    init = mock.Mock(return_value=mock.Mock(resumed=False))
    monkeypatch.setattr(wandb, "init", init)
    train(folder, max_steps=10)
    train(folder, max_steps=10, wandb=True, wandb_project="mine", exp="a note")
    sent = [(call.kwargs["project"], call.kwargs["notes"]) for call in init.call_args_list]
    assert sent == [("mine", "a note")] * 2
