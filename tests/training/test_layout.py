"""How runs are spread over machines that the tests do not have."""

import pytest

from jaxrl import UserError
from jaxrl.config.settings import Settings
from jaxrl.launch import layout
from jaxrl.launch.runtime import worker_environment
from jaxrl.system.machine import Machine

GIB = 2**30
TWO_CORES = Machine(2, 16 * GIB)
TWO_GPUS = Machine(16, 64 * GIB, "gpu", accelerators=2, accelerator_bytes=GIB)
LARGE, SMALL = 220_000, 17_000  # weights


def planned(machine, weights=LARGE, **flags):
    settings = layout.with_choices_made(Settings(seed=0, **flags), machine, lambda: weights)
    return settings, layout.deal(settings.all_seeds, settings, machine)


def test_five_large_runs_keep_two_cores_busy_to_the_end():
    settings, workers = planned(TWO_CORES)
    assert workers == [[[0], [2]], [[1], [3]], [[4]]]
    assert (settings.overlap, settings.background_eval, settings.env_workers) == (False, False, 0)


@pytest.mark.parametrize(
    ("seeds", "width"), [(2, 1), (3, 1), (4, 2), (6, 3), (7, 1), (8, 2), (10, 1), (12, 2)]
)
def test_default_networks_share_a_stack_if_no_slot_or_core_stays_idle(seeds, width):
    assert planned(TWO_CORES, num_seeds=seeds)[0].vmap_width == width


def test_offline_runs_and_huge_networks_get_a_stack_each():
    assert planned(TWO_CORES, num_seeds=8, dataset="rows.npz")[0].vmap_width == 1
    assert planned(TWO_CORES, 20 * LARGE, num_seeds=8)[0].vmap_width == 1


def test_small_runs_share_wide_stacks():
    _, workers = planned(TWO_CORES, SMALL, num_seeds=32, batch_size=64)
    assert workers == [[list(range(16))], [list(range(16, 32))]]


def test_what_the_user_chose_is_kept():
    assert planned(TWO_CORES, workers=1, vmap_width=2)[1] == [[[0, 1], [2, 3], [4]]]


def test_each_gpu_gets_one_worker_and_one_stack(monkeypatch):
    settings, workers = planned(TWO_GPUS)
    assert workers == [[[0, 1, 2]], [[3, 4]]]
    assert (settings.overlap, settings.background_eval, settings.env_workers) == (True, True, 7)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    environments = [worker_environment(TWO_GPUS, settings, index, 2) for index in (0, 1)]
    assert [x["CUDA_VISIBLE_DEVICES"] for x in environments] == ["5", "3"]


def test_buffers_must_fit_each_gpu():
    settings, workers = planned(TWO_GPUS)
    layout.require_room(workers, 300, settings, TWO_GPUS)
    with pytest.raises(UserError, match="need 1,200,000,000 bytes"):
        layout.require_room(workers, 400, settings, TWO_GPUS)
    settings, workers = planned(TWO_GPUS, workers=1, vmap_width=1)
    with pytest.raises(UserError, match="need 1,500,000,000 bytes"):
        layout.require_room(workers, 300, settings, TWO_GPUS)
