"""Branches with frames, JAX environments, sequences and injection, and from released folders."""

import shutil

import numpy as np
import pytest

import jaxrl
from jaxrl.errors import UserError
from tests import support
from tests.support import assert_same_outcome, bits, train, transitions
from tests.test_continuations import CASES, CONTINUED
from tests.training.test_branches import at, branch, rows
from tests.training.test_frame_replay import RUN


@pytest.fixture(scope="module")
def with_frames(tmp_path_factory):
    """A run whose agent fails on any row that cannot have happened. Its ring holds 50 steps."""
    folder = tmp_path_factory.mktemp("frames") / "parent"
    jaxrl.train(RUN, save_dir=folder, keep_interval=75)
    return folder


@pytest.mark.slow
def test_a_kept_checkpoint_has_its_frames_after_the_ring_has_wrapped(with_frames, tmp_path):
    branch(with_frames, 75, tmp_path)
    assert_same_outcome(with_frames, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"branch_parts": "networks"}, {"replay_buffer_size": 171}])
def test_frames_stay_with_their_rows_in_a_buffer_that_begins_late(with_frames, tmp_path, changes):
    results = branch(with_frames, 75, tmp_path / "whole", **changes)
    assert not any(run.failure for run in results.runs.values())
    for stop in (85, 200):
        branch(with_frames, 75, tmp_path / "parted", max_steps=stop, **changes)
    assert_same_outcome(tmp_path / "whole", tmp_path / "parted")
    # This environment ignores its actions, so the parent has seen the same frames.
    ours, theirs = (transitions(x, 0)["observations"] for x in (tmp_path / "whole", with_frames))
    assert np.array_equal(ours[-100:], theirs)


def test_a_jax_environment_goes_on_or_gives_way_to_one_on_the_host(tmp_path):
    train(tmp_path / "parent", env_name="tests.jax_toys:JaxDrift", keep_steps=110)
    branch(tmp_path / "parent", 110, tmp_path / "same")
    assert_same_outcome(tmp_path / "parent", tmp_path / "same")
    branch(tmp_path / "parent", 110, tmp_path / "host", env_name="tests.toys:Drift", max_steps=120)
    branch(
        tmp_path / "host", 120, tmp_path / "back", env_name="tests.jax_toys:JaxDrift", max_steps=121
    )
    episode = at(tmp_path / "parent", 110)["env/index"][0]
    assert at(tmp_path / "host", 110)["env/0/index"] == episode + 1
    assert at(tmp_path / "back", 120)["env/index"] == at(tmp_path / "host", 120)["env/0/index"] + 1


@pytest.mark.slow
def test_a_sequence_branches_into_another_second_task(tmp_path, capsys):
    common = {"steps_per_task": 100, "keep_steps": (100, 150)}
    train(tmp_path / "windy", tasks="tests.toys:Drift,tests.toys:Windy", **common)
    train(tmp_path / "calm", tasks="tests.toys:Drift,tests.toys:Drift", **common)
    branch(tmp_path / "windy", 150, tmp_path / "same")
    assert_same_outcome(tmp_path / "windy", tmp_path / "same")
    branch(tmp_path / "calm", 100, tmp_path / "other", tasks="tests.toys:Drift,tests.toys:Windy")
    assert bits(at(tmp_path / "other", 200)) == bits(at(tmp_path / "windy", 200))
    assert "to 'tests.toys:Drift,tests.toys:Windy'." in capsys.readouterr().err
    with pytest.raises(UserError, match="--branch_pause 0"):
        branch(tmp_path / "windy", 150, tmp_path / "refused", branch_parts="networks")


def test_injecting_here_leaves_the_policy_as_it_was(tmp_path):
    train(tmp_path / "parent", max_steps=100)
    injection = {"injection": {"at_steps": [100]}}
    branch(tmp_path / "parent", 100, tmp_path / "branch", interventions=injection, max_steps=110)
    assert rows(tmp_path / "branch")[100]["interventions"] == ["injection"]
    seen = np.random.default_rng(0).normal(size=(5, 2))
    before, after = (jaxrl.load_policy(tmp_path / x, 0, step=100) for x in ("parent", "branch"))
    np.testing.assert_allclose(after(seen), before(seen), atol=1e-6)
    with pytest.raises(UserError, match="have had an injection"):
        branch(tmp_path / "branch", 110, tmp_path / "refused", interventions=None, max_steps=120)


def test_a_released_folder_branches_with_the_defaults_of_its_time(tmp_path):
    parent = shutil.copytree(CONTINUED / "prioritized", tmp_path / "parent")
    branch(parent, 60, tmp_path / "branch", max_steps=90)
    jaxrl.train(CASES["prioritized"], save_dir=parent, max_steps=90)
    assert_same_outcome(parent, tmp_path / "branch", seeds=[0])
    assert support.saved_step(tmp_path / "branch", 0) == 90
