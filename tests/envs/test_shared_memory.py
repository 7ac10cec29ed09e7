"""Environments in other processes give what they give here, whatever befalls those processes."""

import contextlib

import numpy as np
import pytest

from jaxrl.envs import env_maker
from jaxrl.envs.shared_memory import SimulatorPool
from jaxrl.envs.vector import InProcess
from jaxrl.streams import Stream, stream_seed

SPEC = env_maker("tests.toys:Drift")().spec
EVERY = np.arange(3)
SEEDS = np.array([stream_seed(seed, Stream.TRAINING_EPISODES, 0) for seed in EVERY])
ACTIONS = np.random.default_rng(0).uniform(-0.1, 0.1, (6, 3, 2)).astype(np.float32)


@pytest.fixture
def pool():
    with contextlib.closing(SimulatorPool(1, timeout=0)) as pool:
        yield pool


def started(make_vector_env, name="Drift", **kwargs):
    envs = make_vector_env(SPEC, 3)
    for index in range(3):
        envs.assign(index, env_maker(f"tests.toys:{name}", kwargs))
    envs.reset(EVERY, SEEDS)
    return envs


def results(steps, index):
    return np.column_stack(steps[:4])[index].tolist()


def test_a_crash_spares_its_own_group_and_one_that_is_in_mid_step(pool):
    doomed, other = started(pool.vector_env, trouble=("die", 1, 4)), started(pool.vector_env)
    reference, alive, crashes = started(InProcess), EVERY, []
    for actions in ACTIONS:
        doomed.send(alive, actions)
        other.send(EVERY, actions)
        reference.send(EVERY, actions)
        expected = reference.receive()
        assert results(other.receive(), EVERY) == results(expected, EVERY)
        steps = doomed.receive()
        alive = np.setdiff1d(alive, list(steps.crashes))
        assert results(steps, alive) == results(expected, alive)
        crashes.append(list(steps.crashes))
    assert crashes == [[], [], [], [1], [], []]


def test_a_process_that_is_killed_while_idle_loses_nothing(pool):
    envs, reference = started(pool.vector_env), started(InProcess)
    for actions in ACTIONS[:3]:
        pool.processes[0]._child.kill()
        for both in (envs, reference):
            both.send(EVERY[:2], actions)
        steps = envs.receive()
        assert (results(steps, EVERY), steps.crashes) == (results(reference.receive(), EVERY), {})


def test_an_episode_that_cannot_be_replayed_is_not_passed_off_as_the_same(pool):
    envs = started(pool.vector_env, "Unrepeatable")
    pool.processes[0]._child.kill()
    envs.send(EVERY, ACTIONS[0])
    reasons = [crash.reason for crash in envs.receive().crashes.values()]
    assert len(reasons) == 3
    assert all("did not repeat its episode" in reason for reason in reasons)


def test_closed_environments_are_made_anew_and_forget_what_was_lost(pool):
    envs = started(pool.vector_env, "Unrepeatable")
    other = started(pool.vector_env)
    pool.processes[0]._child.kill()
    other.send(EVERY, ACTIONS[0])
    assert other.receive().crashes == {}
    envs.close()
    assert envs.reset(EVERY, SEEDS).crashes == {}
