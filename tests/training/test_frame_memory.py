"""What frames take of the memory, where they are put, and when a run is refused."""

import dataclasses

import jax
import pytest

from jaxrl import UserError
from jaxrl.config import load_config
from jaxrl.launch import planning
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.layout import local_site
from jaxrl.system.machine import Machine
from jaxrl.training.fresh import stored_shapes

GIB = 2**30


@pytest.fixture(scope="module")
def pong():
    return Experiment.create(load_config("sr_spr_default", {}))


def replay_bytes(experiment):
    """The arrays that a run really allocates for replay."""
    capacity = experiment.settings.buffer_capacity
    run = stored_shapes(experiment.agent, {}, experiment.regime, capacity)
    arrays = jax.tree.leaves((run.buffer, run.frames, run.priorities))
    return sum(x.size * x.dtype.itemsize for x in arrays)


def plan(experiment, machine, **settings):
    experiment = experiment.with_settings(**settings)
    target = planning.Target("", experiment, None, dict.fromkeys(experiment.settings.all_seeds))
    site = local_site(machine, None, threads=1)
    planning.settle([target], site)
    return planning.make_plan([target], site)


def gpu(device_gib, host_gib):
    return Machine(8, host_gib * GIB, "gpu", accelerators=1, accelerator_bytes=device_gib * GIB)


@pytest.fixture(autouse=True)
def _no_trial(monkeypatch):
    monkeypatch.setattr(Experiment, "beginning", lambda self: self)


def test_five_seeds_of_atari_100k_need_under_5_gb_and_a_step_under_1_1_frames(pong):
    assert pong.settings.buffer_capacity == 100_000
    assert 84 * 84 < replay_bytes(pong) / 100_000 < 1.1 * 84 * 84
    assert 5 * replay_bytes(pong) < 5e9
    size = planning.Target("", pong, None).size(local_site(Machine(2, 16 * GIB), None, 1))
    assert size.buffer_bytes == replay_bytes(pong)


def test_short_episodes_are_known_to_cost_more(pong):
    short = dataclasses.replace(pong, time_limit=2)
    assert replay_bytes(short) / 100_000 == pytest.approx(1.5 * 84 * 84, rel=0.02)


def test_frames_go_to_the_host_only_if_the_runs_overfill_the_gpu(pong):
    def chosen(machine, **settings):
        jobs = plan(pong, machine, num_seeds=20, **settings).jobs
        return jobs[0].settings.frames_on, len(jobs)

    assert chosen(gpu(80, 64)) == (None, 1)
    assert chosen(gpu(20, 64)) == ("host", 1)
    assert chosen(gpu(20, 64), frames_on="device") == ("device", 2)
    assert chosen(gpu(20, 6)) == (None, 2)  # the host has still less room
    assert chosen(gpu(20, 12), frames_on="host") == ("host", 2)
    assert chosen(Machine(2, 8 * GIB))[0] is None


@pytest.mark.parametrize("machine", [Machine(2, 16 * GIB), gpu(20, 16)])
def test_a_run_that_fits_nowhere_is_refused_with_its_size(pong, machine):
    huge = {"max_steps": 10**7, "replay_buffer_size": 10**7, "num_seeds": 1}
    with pytest.raises(UserError, match=r"needs 7\d,\d{3},\d{3},\d{3} bytes.*replay_buffer_size"):
        plan(pong, machine, **huge)
