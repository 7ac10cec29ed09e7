"""How `jaxrl train` spreads runs over machines that the tests do not have."""

import dataclasses

import pytest

from jaxrl import UserError
from jaxrl.config import load_config
from jaxrl.launch import planning
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.layout import WORKER_BYTES, local_site
from jaxrl.launch.runtime import worker_environment
from jaxrl.system.machine import Machine

GIB = 2**30
TWO_CORES = Machine(2, 16 * GIB)
TWO_GPUS = Machine(16, 64 * GIB, "gpu", accelerators=2, accelerator_bytes=GIB)
LARGE, SMALL = 220_000, 17_000  # weights
ROW_BYTES = 36  # of toys.Drift


def plan_of_train(machine, config):
    """The plan that `jaxrl train` makes for a new folder."""
    experiment = Experiment.create(load_config(config, {}))
    site = local_site(machine, experiment.settings.workers, experiment.settings.threads or 1)
    target = planning.Target("", experiment, None, dict.fromkeys(experiment.settings.all_seeds))
    planning.settle([target], site)
    return planning.make_plan([target], site)


@pytest.fixture
def planned(monkeypatch):
    monkeypatch.setattr(Experiment, "beginning", lambda self: self)

    def plan(machine, weights=LARGE, **flags):
        monkeypatch.setattr(planning, "count_weights", lambda agent, spec: weights)
        return plan_of_train(
            machine, {"algo": "sac", "env_name": "tests.toys:Drift", "seed": 0, **flags}
        )

    return plan


def seeds(plan):
    return [list(job.settings.all_seeds) for job in plan.jobs]


def width(plan):
    return plan.jobs[0].settings.vmap_width


def rows(gib):
    """Flags that give each run a buffer of this size."""
    return {"max_steps": 10**9, "replay_buffer_size": int(gib * GIB / ROW_BYTES)}


def test_five_large_runs_keep_two_cores_busy_to_the_end(planned):
    plan = planned(TWO_CORES)
    assert (seeds(plan), plan.at_once) == ([[0, 1], [3, 4], [2]], 3)
    settings = plan.jobs[0].settings
    assert (settings.overlap, settings.background_eval, settings.env_workers) == (False, False, 0)


@pytest.mark.parametrize(
    ("count", "expected"), [(2, 1), (3, 1), (4, 2), (6, 3), (7, 1), (8, 2), (10, 1), (12, 2)]
)
def test_default_networks_share_a_stack_if_no_slot_or_core_stays_idle(planned, count, expected):
    assert width(planned(TWO_CORES, num_seeds=count)) == expected


def test_jobs_that_share_a_gpu_must_fit_in_that_one(planned):
    flags = {"num_seeds": 4, "workers": 4, "vmap_width": 1}
    assert planned(TWO_GPUS, **flags, **rows(0.6)).at_once == 2
    assert planned(TWO_GPUS, **flags, **rows(0.4)).at_once == 4


def test_no_core_is_left_without_a_run_for_the_sake_of_a_stack(planned):
    assert width(planned(Machine(4, 16 * GIB), num_seeds=6)) == 1


def test_offline_runs_and_huge_networks_get_a_stack_each(planned, dataset):
    assert width(planned(TWO_CORES, num_seeds=8, dataset=dataset)) == 1
    assert width(planned(TWO_CORES, 20 * LARGE, num_seeds=8)) == 1


def test_small_runs_share_wide_stacks(planned):
    plan = planned(TWO_CORES, SMALL, num_seeds=32, batch_size=64)
    assert (seeds(plan), width(plan)) == ([list(range(16)), list(range(16, 32))], 16)


def test_what_the_user_chose_is_kept(planned):
    (job,) = planned(TWO_CORES, workers=1, vmap_width=2).jobs
    assert (job.runs, job.stacks, job.width) == (5, 3, 2)
    assert seeds(planned(TWO_CORES, workers=2)) == [[0, 1, 2], [3, 4]]


def test_each_gpu_gets_one_worker_and_one_stack(planned, monkeypatch):
    plan = planned(TWO_GPUS)
    assert (seeds(plan), width(plan)) == ([[0, 1, 2], [3, 4]], 3)
    settings = plan.jobs[0].settings
    assert (settings.overlap, settings.background_eval, settings.env_workers) == (True, True, 7)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")
    environments = [worker_environment(TWO_GPUS, settings, index, 2) for index in (0, 1)]
    assert [x["CUDA_VISIBLE_DEVICES"] for x in environments] == ["5", "3"]


def test_one_process_takes_all_chips_of_a_tpu(planned):
    plan = planned(dataclasses.replace(TWO_GPUS, platform="tpu", accelerators=4))
    assert (seeds(plan), plan.at_once) == ([[0, 1, 2, 3, 4]], 1)


def test_stacks_that_are_too_large_are_narrowed_and_queued(planned):
    assert width(planned(TWO_GPUS, **rows(0.3))) == 3
    plan = planned(TWO_GPUS, **rows(0.45))
    assert (width(plan), len(plan.jobs), plan.at_once) == (2, 3, 2)
    plan = planned(TWO_CORES, num_seeds=4, **rows(5))
    assert (width(plan), len(plan.jobs)) == (1, 4)
    assert plan.memory // plan.jobs[0].memory == 2


def test_buffers_and_networks_must_fit_together(planned):
    half_a_gib = 2**29 // 48  # of weights
    assert width(planned(TWO_GPUS, half_a_gib, **rows(0.4))) == 1
    with pytest.raises(UserError, match=r"1 run needs 1,18\d,\d+,\d+ bytes.*--replay_buffer_size"):
        planned(TWO_GPUS, half_a_gib, **rows(0.6))


def test_little_memory_means_fewer_processes_but_the_same_width(planned):
    plan = planned(Machine(8, 4 * WORKER_BYTES), num_seeds=16, max_steps=1000)
    assert (width(plan), len(plan.jobs)) == (2, 2)
