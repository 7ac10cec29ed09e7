"""`--branch_from`: a branch has the bits of the run that it describes, and stands alone."""

import json
import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl.errors import UserError
from jaxrl.plasticity import Intervention, with_weights
from jaxrl.storage.checkpoints import Checkpoints
from jaxrl.storage.folder import ResultFolder
from jaxrl.training.branch_start import is_of_optimizer
from tests import support
from tests.support import assert_same_outcome, bits, contents, train

HERE = {"workers": 0, "tqdm": False}
LONG = {"max_steps": 400, "keep_steps": (10, 110, 300)}  # the ring of 250 rows wraps before 300


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("branches") / "parent"
    train(folder, **LONG)
    return folder


def branch(parent, step, folder, config=None, **changes):
    return jaxrl.train(
        config, branch_from=parent, branch_step=step, save_dir=folder, **HERE | changes
    )


def at(folder, step, seed=0):
    return ResultFolder(folder).find_checkpoint(seed, step).arrays()


def rows(folder, seed=0):
    return {row["step"]: row for row in ResultFolder(folder).run(seed).logs.rows()}


def stored(folder):
    return json.loads((folder / "config.json").read_text())


def critic_updates(arrays):
    """The steps that the critic's own Adam has counted."""
    (count,) = set(arrays["state/critic/opt_state/0/count"].tolist())
    return count


@pytest.mark.parametrize("step", [10, 110, 300])
def test_an_unchanged_branch_has_its_parents_bits_after_the_parent_is_deleted(
    parent, tmp_path, step
):
    copy = shutil.copytree(parent, tmp_path / "copy")
    before = contents(copy)
    branch(copy, step, tmp_path / "branch", max_steps=step + 5)
    assert contents(copy) == before
    shutil.rmtree(copy)
    results = branch(copy, step, tmp_path / "branch")
    assert_same_outcome(parent, tmp_path / "branch")
    assert not any(run.lost_steps for run in results.runs.values())


def test_one_seed_keeps_its_bits_and_another_joins_from_a_moved_parent(parent, tmp_path):
    copy, folder = shutil.copytree(parent, tmp_path / "copy"), tmp_path / "branch"
    branch(copy, 300, folder, seed=1)
    assert stored(folder)["seeds"] == [1]
    moved = copy.rename(tmp_path / "moved")
    with pytest.raises(UserError, match=r"Seed 0 has yet to take .* new place as --branch_from"):
        branch(copy, 300, folder)
    branch(moved, 300, folder)
    assert_same_outcome(parent, folder)


def test_a_branch_goes_on_like_any_folder_without_branch_from(parent, tmp_path):
    branch(parent, 300, tmp_path, max_steps=310)
    train(tmp_path, **LONG)
    assert_same_outcome(parent, tmp_path)
    assert stored(tmp_path)["settings"]["branch_step"] == 300


def test_a_kill_before_the_first_checkpoint_loses_nothing(parent, tmp_path, monkeypatch):
    changes = {"interventions": {"reset": {"at_steps": [300]}}}
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "_path", lambda *_: 1 / 0)  # after the logs and the replay
        with pytest.raises(ZeroDivisionError):
            branch(parent, 300, tmp_path / "killed", **changes)
    assert list((tmp_path / "killed/seed_0/replay").iterdir())
    for name in ("killed", "whole"):
        branch(parent, 300, tmp_path / name, **changes)
    assert_same_outcome(tmp_path / "killed", tmp_path / "whole")
    assert not (tmp_path / "killed/previous").exists()


@pytest.mark.parametrize("step", [110, 300])  # only the second has a row already
def test_a_reset_here_gives_the_run_that_had_it_and_removing_it_gives_the_other(
    parent, tmp_path, step
):
    changes = {"interventions": {"reset": {"at_steps": [step]}}}
    train(tmp_path / "straight", **LONG, **changes)
    branch(parent, step, tmp_path / "added", **changes)
    assert_same_outcome(tmp_path / "straight", tmp_path / "added")
    assert rows(tmp_path / "added")[step]["reset"] is True
    branch(tmp_path / "straight", step, tmp_path / "removed", **{"interventions.reset": None})
    assert_same_outcome(parent, tmp_path / "removed")
    for name in ("added", "removed"):
        assert not ResultFolder(tmp_path / name).run(0).history().notes


def test_fresh_networks_on_the_buffer_are_a_reset(parent, tmp_path):
    branch(parent, 300, tmp_path / "reset", interventions={"reset": {"at_steps": [300]}})
    branch(parent, 300, tmp_path / "fresh", branch_parts="buffer")
    assert bits(at(tmp_path / "fresh", 400)) == bits(at(tmp_path / "reset", 400))
    assert rows(tmp_path / "fresh")[300] == rows(parent)[300] | {"reset": True}


def test_networks_alone_collect_before_they_update_and_resume(parent, tmp_path):
    whole, parted = tmp_path / "whole", tmp_path / "parted"
    branch(parent, 300, whole, branch_parts="networks")
    for stop in (310, 330, 400):
        branch(parent, 300, parted, branch_parts="networks", max_steps=stop)
    assert_same_outcome(whole, parted)
    first, theirs = at(whole, 300), at(parent, 300)
    weights = [x for x in first if x.startswith("state/") and not is_of_optimizer(x[6:])]
    assert all(np.array_equal(first[x], theirs[x]) for x in weights)
    assert critic_updates(first) == 0
    assert critic_updates(at(whole, 400)) == 81  # steps 320 to 400, as start_training is 20
    assert rows(whole)[350]["buffer_size"] == 50
    ours = support.transitions(whole, 0)["actions"]
    assert len(ours) == 100
    # The policy acts in the pause, and its first action was chosen before the branch.
    assert np.array_equal(ours[0], support.transitions(parent, 0)["actions"][-100])


@pytest.mark.slow
def test_updates_are_counted_on_at_another_replay_ratio_and_in_a_branch_of_that(parent, tmp_path):
    decay = {"kind": "linear", "start": 1e-3, "end": 0, "updates": 1000}
    changes = {"critic_lr": decay, "resets": True, "reset_interval": 700, "eval_interval": 50}
    branch(parent, 300, tmp_path / "a", updates_per_step=3, keep_steps=350, **changes)
    assert critic_updates(at(tmp_path / "a", 400)) == 281 + 300
    assert rows(tmp_path / "a")[400]["critic_lr"] == pytest.approx(1e-3 * (1 - 0.581))
    branch(tmp_path / "a", 350, tmp_path / "same")
    assert_same_outcome(tmp_path / "a", tmp_path / "same")
    changes = {"updates_per_step": 0.5, "reset_interval": 40, "max_steps": 600}
    branch(tmp_path / "a", 350, tmp_path / "b", **changes)
    # 40 updates took one evaluation's steps up to step 350, and take two from there on.
    assert [step for step, row in rows(tmp_path / "b").items() if "reset" in row] == [350, 450, 550]
    assert rows(tmp_path / "b")[600]["critic_lr"] == pytest.approx(1e-3 * (1 - 0.556))


@pytest.mark.slow
@pytest.mark.parametrize(("size", "held"), [(100, 100), (1000, 350)])
def test_a_buffer_of_another_size_has_only_real_rows_with_priorities(parent, tmp_path, size, held):
    branch(parent, 300, tmp_path, replay_buffer_size=size, prioritized=True, batch_size=4)
    checkpoints = ResultFolder(tmp_path).run(0).checkpoints
    pieces = list(checkpoints.replay_rows(ResultFolder(tmp_path).find_checkpoint(0, 300)))
    ours = np.concatenate([columns["rewards"] for _, columns in pieces])
    source = ResultFolder(parent)
    theirs = source.run(0).checkpoints.replay_rows(source.find_checkpoint(0, 300))
    rewards = np.concatenate([columns["rewards"] for _, columns in theirs])
    assert np.array_equal(ours, rewards[-min(size, 250) :])
    assert at(tmp_path, 300)["priorities/levels/0"].sum() == min(size, 250)
    assert (at(tmp_path, 400)["priorities/levels/0"] > 0).sum() == held
    assert rows(tmp_path)[400]["buffer_size"] == held


def test_another_task_cuts_the_episode_and_begins_the_next(parent, tmp_path, capsys):
    branch(parent, 110, tmp_path, env_name="tests.toys:Windy", max_steps=200)
    assert "not exact" not in capsys.readouterr().err
    assert at(parent, 110)["env/0/actions"].size
    assert at(tmp_path, 110)["env/0/index"] == at(parent, 110)["env/0/index"] + 1
    ours = support.transitions(tmp_path, 0)
    assert (ours["dones"][109], ours["masks"][109]) == (1, 1)


@pytest.mark.slow
def test_a_regularizer_is_added_kept_and_removed(parent, tmp_path):
    branch(parent, 110, tmp_path / "a", interventions={"l2_init": {}})
    first = at(tmp_path / "a", 110)
    anchors = [x.tobytes() for name, x in first.items() if name.startswith("memories/")]
    assert anchors
    assert set(anchors) <= {x.tobytes() for x in at(parent, 110).values()}
    branch(tmp_path / "a", 300, tmp_path / "kept")
    assert_same_outcome(tmp_path / "a", tmp_path / "kept")
    branch(tmp_path / "a", 300, tmp_path / "removed", interventions=None)
    assert not any(name.startswith("memories/") for name in at(tmp_path / "removed", 400))


class Halve(Intervention):
    """Halves the weights, and logs the batch's share of steps that go on, which is never 0."""

    def factor(self, batch):
        return 0.5

    def apply(self, state, fresh, context):
        scaled = {k: self.factor(context.batch) * x for k, x in context.weights(state).items()}
        return with_weights(state, scaled), {"masks": context.batch.masks.mean()}


class ScaleByBatch(Halve):
    def factor(self, batch):
        return batch.masks.mean()


def test_no_intervention_reads_the_zeros_of_an_empty_buffer(parent, tmp_path):
    entries = {"halve": {"kind": Halve}, "scale": {"kind": ScaleByBatch}}
    entries = {name: x | {"at_steps": [300, 305]} for name, x in entries.items()}
    branch(parent, 300, tmp_path, branch_parts="networks", interventions=entries, max_steps=306)
    first, later = rows(tmp_path)[300], rows(tmp_path)[305]
    assert (first["interventions"], later["interventions"]) == (["halve"], ["halve", "scale"])
    assert "halve/masks" not in first
    assert later["halve/masks"] > 0


def test_a_config_lies_over_the_parent_and_under_the_flags(parent, tmp_path, capsys):
    branch(parent, 300, tmp_path, {"tau": 0.1, "discount": 0.5}, tau=0.2, max_steps=301)
    values = stored(tmp_path)["hyperparameters"]
    assert (values["tau"], values["discount"], values["hidden_dims"]) == (0.2, 0.5, [8])
    assert "tau from 0.005 to 0.2" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"different experiment: .*tau is 0.005 here"):
        branch(parent, 300, tmp_path)


def test_another_agent_learns_from_the_buffer(parent, tmp_path):
    branch(parent, 300, tmp_path, algo="td3", branch_parts="buffer", max_steps=305)
    assert stored(tmp_path)["hyperparameters"]["hidden_dims"] == [8]
    assert not any(name.startswith("state/temp") for name in at(tmp_path, 305))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_dims": (16,), "tau": 0.1}, r"change hidden_dims from \[8\] to \[16\]: the"),
        ({"hidden_dims": (8, 8)}, "change hidden_dims from"),
        ({"algo": "td3"}, "change algo from 'sac' to 'td3'"),
        ({"env_name": "tests.toys:Clock"}, "change env_name from .* another shape"),
        ({"interventions": {"normalize_and_project": {}}}, "change interventions.normalize_and"),
        ({"num_envs": 2}, "change num_envs from 1 to 2"),
        ({"observation_normalizer": "running"}, "change observation_normalizer"),
        ({"start_training": 350}, "--branch_pause"),
        ({"max_steps": 300}, "Raise --max_steps"),
        ({"interventions": {"reset": {"at_steps": [200]}}}, "at_steps has 200"),
        ({"seeds": (0, 7)}, "has no seed 7"),
        ({"branch_step": 200}, "no checkpoint at step 200 .* from 10, 110, 300, 400"),
        ({"branch_step": None}, "needs --branch_step"),
        ({"branch_parts": "netwroks"}, "networks"),
        ({"branch_parts": "optimizers,buffer"}, "without their networks"),
        ({"branch_from": "nowhere"}, "no config.json"),
    ],
)
def test_a_mistake_is_refused_by_name_and_leaves_no_folder(parent, tmp_path, changes, message):
    flags = {"branch_from": parent, "branch_step": 300, "save_dir": tmp_path / "branch", **HERE}
    with pytest.raises(UserError, match=message):
        jaxrl.train(**flags | changes)
    assert not (tmp_path / "branch").exists()


def test_the_parent_is_never_the_branchs_own_folder_or_another_ones(parent, tmp_path):
    before = contents(parent)
    for anew in (False, True):
        with pytest.raises(UserError, match="another --save_dir"):
            branch(parent, 300, parent, start_from_scratch=anew)
    assert contents(parent) == before
    branch(parent, 300, tmp_path / "a", max_steps=301)
    branch(parent, 300, tmp_path / "b", max_steps=301)
    with pytest.raises(UserError, match="different experiment: branch_from"):
        branch(tmp_path / "a", 300, tmp_path / "b")


def test_lost_replay_is_refused_with_a_remedy_that_works(parent, tmp_path):
    copy = shutil.copytree(parent, tmp_path / "copy")
    min((copy / "seed_1/replay").iterdir()).unlink()
    with pytest.raises(UserError, match=r"missing.*--branch_parts networks,optimizers"):
        branch(copy, 110, tmp_path / "branch")
    branch(copy, 110, tmp_path / "branch", branch_parts="networks,optimizers", max_steps=111)
    assert critic_updates(at(tmp_path / "branch", 111, seed=1)) == 91


def test_an_offline_branch_has_its_parents_bits(tmp_path):
    dataset = support.save_npz(tmp_path / "data.npz", support.random_columns())
    support.train_offline(tmp_path / "parent", dataset, keep_interval=100)
    branch(tmp_path / "parent", 100, tmp_path / "branch")
    assert_same_outcome(tmp_path / "parent", tmp_path / "branch")
    support.save_npz(dataset, support.random_columns(seed=1))
    with pytest.raises(UserError, match="no longer gives the transitions"):
        branch(tmp_path / "parent", 100, tmp_path / "other")


@pytest.mark.slow
def test_priorities_start_equal_under_another_exponent(tmp_path):
    train(tmp_path / "parent", prioritized=True, max_steps=30)
    branch(tmp_path / "parent", 30, tmp_path / "branch", priority_exponent=0.2, max_steps=31)
    theirs, ours = (at(tmp_path / x, 30)["priorities/levels/0"] for x in ("parent", "branch"))
    assert len(np.unique(theirs[theirs > 0])) > 1
    assert ours[ours > 0].tolist() == [1] * 30
