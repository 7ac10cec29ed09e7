"""How runs are dealt into jobs, on machines that the tests do not have."""

import pytest

from jaxrl import UserError, grid
from jaxrl.launch.layout import Site, local_site
from jaxrl.studies import planning
from jaxrl.studies.planning import make_plan
from jaxrl.studies.study import load_study
from jaxrl.system.machine import Machine
from tests.support import TINY
from tests.training.test_layout import plan_of_train

GIB = 2**30
CPU, GPU = Machine(2, 16 * GIB), Machine(8, 64 * GIB, "gpu", 1, GIB)
TWO_CORES, ONE_GPU = (local_site(machine, workers=None, threads=1) for machine in (CPU, GPU))
BASE = {k: x for k, x in TINY.items() if k not in ("workers", "vmap_width", "seeds")}
RATES = grid(*(n / 1000 for n in range(1, 9)))


def jobs(tmp_path, site, **config):
    study = load_study(BASE | {"num_seeds": 4} | config, {"save_dir": tmp_path / "study"})
    plan = make_plan(study, site).launch
    planned = [
        (k, s) for job in plan.jobs for k, x in job.parts.items() for s in x.settings.all_seeds
    ]
    wanted = [(x.name, seed) for x in study.points for seed in x.config.settings.all_seeds]
    assert sorted(planned) == sorted(wanted)
    return shapes(plan)


def shapes(plan):
    return [(job.runs, job.stacks, job.width) for job in plan.jobs]


@pytest.mark.parametrize(
    ("machine", "rates", "seeds", "expected"),
    [
        (CPU, 8, 4, [(16, 1, 16)] * 2),
        (CPU, 5, 1, [(2, 2, 1), (2, 2, 1), (1, 1, 1)]),
        (GPU, 8, 4, [(32, 1, 32)]),
    ],
)
def test_traced_values_are_laid_out_like_plain_seeds(tmp_path, machine, rates, seeds, expected):
    site, sweep = local_site(machine, workers=None, threads=1), grid(*RATES.values[:rates])
    plain = plan_of_train(machine, BASE | {"num_seeds": rates * seeds})
    assert jobs(tmp_path, site, actor_lr=sweep, num_seeds=seeds) == shapes(plain) == expected


@pytest.mark.parametrize(
    "sweep",
    [
        {"hidden_dims": grid((8,), (4,))},
        {"batch_size": grid(8, 16)},
        {"target_entropy": grid(None, -1.0)},
        {"env_name": grid("tests.toys:Drift", "tests.jax_toys:JaxDrift")},
    ],
    ids=lambda sweep: next(iter(sweep)),
)
def test_other_values_get_jobs_of_their_own(tmp_path, sweep):
    assert jobs(tmp_path, ONE_GPU, tau=grid(0.1, 0.2), **sweep) == [(8, 1, 8)] * 2


def test_tasks_of_one_shape_share_a_stack_and_the_others_its_gpu(tmp_path):
    alike = ("tests.toys:Drift", "tests.toys:Windy")
    assert jobs(tmp_path, ONE_GPU, env_name=grid(*alike)) == [(8, 1, 8)]
    assert jobs(tmp_path, ONE_GPU, env_name=grid(*alike, "tests.toys:Clock")) == [(12, 2, 8)]


def test_each_core_gets_its_share_of_every_task(tmp_path):
    tasks = grid("tests.toys:Drift", "tests.toys:Clock", "Pendulum-v1")
    study = load_study(
        BASE | {"env_name": tasks, "num_seeds": 4, "vmap_width": 1}, {"save_dir": tmp_path}
    )
    for job in make_plan(study, TWO_CORES).launch.jobs:
        assert [len(x.settings.all_seeds) for x in job.parts.values()] == [2, 2, 2]


def test_stacks_are_split_to_fit_memory(tmp_path):
    large = {"max_steps": 10**7, "replay_buffer_size": 2_500_000}  # 90 MB, so 11 fit
    assert jobs(tmp_path, ONE_GPU, actor_lr=RATES, **large) == [(11, 1, 11)] * 2 + [(10, 1, 11)]
    with pytest.raises(UserError, match=r"needs 1,4\d\d,\d+,\d+ bytes .* Lower --replay_buffer"):
        jobs(tmp_path, ONE_GPU, vmap_width=16, **large)


def test_a_scheduler_gets_a_job_for_each_run_on_a_cpu(tmp_path):
    assert jobs(tmp_path, Site(Machine(1, 0), lanes=None), tau=grid(0.1, 0.2)) == [(1, 1, 1)] * 8


def test_local_jobs_share_datasets_while_there_is_room_and_others_get_only_configs(
    tmp_path, dataset, monkeypatch
):
    def arrays_of_jobs(site):
        config = {"algo": "td3_bc", "dataset": dataset, "num_seeds": 2, "vmap_width": 1}
        config |= {"n_trajectories": grid(2, 3, 4), "hidden_dims": (8,)}
        plan = make_plan(load_study(config, {"save_dir": tmp_path / "study"}), site).launch
        return [[x.data.training for x in job.experiments.values()] for job in plan.jobs]

    monkeypatch.setattr(planning, "MOST_HELD_DATASETS", 2)
    first, same, second, _, *unshared = arrays_of_jobs(TWO_CORES)
    assert first == same != second
    assert unshared == [[], []]
    assert arrays_of_jobs(Site(Machine(1, 0), lanes=None)) == [[]] * 6
