"""A parent that is still training may delete a checkpoint while a branch is taking it."""

import pytest

import jaxrl
from jaxrl.storage.checkpoints import Checkpoints
from jaxrl.storage.folder import ResultFolder
from jaxrl.training.branch_start import BranchFrom
from tests.support import train


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment", [(Checkpoints, "replay_rows"), (BranchFrom, "copy_logs"), (BranchFrom, "replay")]
)
def test_a_checkpoint_that_is_pruned_meanwhile_is_not_called_damaged(moment, tmp_path, monkeypatch):
    parent, original = tmp_path / "parent", getattr(*moment)
    train(parent)
    flags = {"branch_from": parent, "save_dir": tmp_path / "branch", "workers": 0, "tqdm": False}
    checkpoints = ResultFolder(parent).run(0).checkpoints

    def after_pruning(*arguments):
        monkeypatch.undo()
        next(path for path, step in checkpoints.paths().items() if step == 200).unlink()
        min((parent / "seed_0/replay").iterdir()).unlink()
        return original(*arguments)

    monkeypatch.setattr(*moment, after_pruning)
    with pytest.raises(jaxrl.UserError, match=r"lost its checkpoint at step 200 .* --keep_steps"):
        jaxrl.train(branch_step=200, **flags)
    assert not ResultFolder(tmp_path / "branch").run(0).checkpoints.paths()
