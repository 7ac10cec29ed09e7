"""A damaged replay file matters only to a run that needs its rows."""

import shutil

import pytest

from jaxrl import UserError
from tests.support import assert_same_outcome, bits, contents, cut_in_half, train, weights

# With 250 rows, the checkpoint at step 400 needs rows 150 to 399, and that at 300 rows 50 to 299.
ONLY_THE_OLDERS = "seed_0/replay/000000000-000000100.safetensors"
SHARED = "seed_0/replay/000000200-000000300.safetensors"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"), max_steps=400)


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole.save_dir, tmp_path / "copy")


def test_rows_that_the_buffer_has_dropped_are_not_missed(copy, tmp_path, capsys):
    clean = shutil.copytree(copy, tmp_path / "clean")
    cut_in_half(copy / ONLY_THE_OLDERS)
    train(copy, max_steps=450)
    assert "damaged" not in capsys.readouterr().err
    train(clean, max_steps=450)
    assert_same_outcome(clean, copy)


def test_a_finished_seed_needs_no_buffer(whole, copy, capsys):
    cut_in_half(copy / SHARED)
    before = contents(copy / "seed_0")
    results = train(copy, max_steps=400, seeds=(0, 1, 2))
    assert "cannot train beyond step 400" in capsys.readouterr().err
    assert results.runs[0] == whole.runs[0]
    assert results.runs[2].step == 400
    assert contents(copy / "seed_0") == before


def test_each_remedy_for_lost_rows_works(whole, copy, tmp_path):
    cut_in_half(copy / SHARED)
    before = contents(copy)
    with pytest.raises(UserError, match="buffer at step 400 needs its transitions") as refusal:
        train(copy, max_steps=450)
    assert contents(copy) == before
    assert f"--init_from {copy} --seeds 0;" in str(refusal.value)

    assert train(copy, max_steps=450, seeds=(1,)).runs[1].step == 450
    train(tmp_path / "new", max_steps=0, init_from=copy, seeds=(0,))
    assert bits(weights(tmp_path / "new", 0)) == bits(weights(whole.save_dir, 0))
    (copy / "seed_0").rename(tmp_path / "away")
    train(copy, max_steps=400, seeds=(0,))
    assert_same_outcome(whole.save_dir, copy, seeds=[0])
