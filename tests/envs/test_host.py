import os
import subprocess
import sys

import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.envs import control_suite, env_maker
from jaxrl.envs.episodes import Episodes
from jaxrl.envs.vector import InProcess


def falling_cartpole():
    """A dm_control task that ends with discount 0."""
    env = control_suite.load("cartpole-balance")
    env.task.get_termination = lambda physics: 0.0 if physics.time() > 0.025 else None
    return env


def play(env):
    env.reset(0)
    steps = [env.step(np.zeros(env.spec.action_dim))]
    while not steps[-1].done:
        steps.append(env.step(np.zeros(env.spec.action_dim)))
    return steps


@pytest.mark.parametrize(
    ("name", "length", "terminated"),
    [
        ("cartpole-balance", 1000, False),
        (f"{__name__}:falling_cartpole", 3, True),
        ("Pendulum-v1", 200, False),
    ],
)
def test_termination_and_time_limits_are_kept_apart(name, length, terminated):
    steps = play(env_maker(name)())
    assert (len(steps), steps[-1].terminated) == (length, terminated)


def test_action_repeat_sums_rewards_and_stops_with_the_episode():
    steps = play(env_maker("tests.toys:Clock", action_repeat=3, time_limit=7)())
    assert [(x.observation[0], x.reward) for x in steps] == [(3, 3), (6, 3), (7, 1)]
    assert not steps[-1].terminated


@pytest.mark.parametrize("key", ["action_repeat", "time_limit"])
def test_a_count_of_zero_is_refused(key):
    with pytest.raises(UserError, match=f"{key} is 0"):
        env_maker("tests.toys:Clock", **{key: 0})


@pytest.mark.parametrize("name", control_suite.task_names())
def test_every_suite_task_is_determined_by_its_episode_seed(name):
    def trajectory(env, seed):
        actions = np.random.default_rng(0).uniform(-1, 1, (2, env.spec.action_dim))
        return np.array([env.reset(seed), *(env.step(x).observation for x in actions)])

    env = env_maker(name)()
    first = trajectory(env, 1)
    assert first.shape == (3, env.spec.observation_dim)
    assert not np.array_equal(trajectory(env, 2), first)
    np.testing.assert_array_equal(trajectory(env, 1), first)


def one_episode(name, seed):
    episodes = Episodes(InProcess, env_maker(name)().spec, envs=1)
    episodes.assign(0, seed, env_maker(name))
    return episodes


def step_of(episodes, actions):
    episodes.send(actions)
    return episodes.receive()


@pytest.mark.parametrize("name", ["walker-walk", "reacher-hard", "HalfCheetah-v5"])
def test_an_episode_is_restored_at_step_137(name):
    original, restored = one_episode(name, seed=7), one_episode(name, seed=7)
    shape = (2005, 1, env_maker(name)().spec.action_dim)
    actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)
    original.start([0])
    # In the second episode, so that whatever the first one leaves in the simulator would show.
    for action in actions[:1137]:
        step_of(original, action)
    assert restored.restore(0, original.snapshot(0))
    for step, action in enumerate(actions[1137:], start=1138):
        ours, theirs = step_of(restored, action), step_of(original, action)
        assert np.column_stack(ours).tobytes() == np.column_stack(theirs).tobytes()
        assert (ours.dones, ours.masks) == (step == 2000, 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cheetah_run", "Did you mean 'cheetah-run'"),
        ("pendulum-v1", "Did you mean 'Pendulum-v1'"),
        ("zzz", "domain-task"),
        ("tests.toys:Drfit", "Did you mean 'Drift'"),
        ("builtins:dict", "must return a gymnasium.Env"),
        ("tests.toys:cause", "Cannot make environment"),
    ],
)
def test_mistakes_are_named(name, message):
    with pytest.raises(UserError, match=message):
        env_maker(name)()


def test_a_reward_that_is_not_finite_is_an_error():
    env = env_maker("tests.toys:Drift")()
    env.reset(0)
    with pytest.raises(FloatingPointError, match="nan"):
        env.step(np.full(2, np.nan))


@pytest.mark.parametrize("name", ["cheetah-run", "HalfCheetah-v5"])
def test_mujoco_prints_nothing_and_leaves_no_file(tmp_path, name):
    script = f"from jaxrl.envs import env_maker; env_maker({name!r})().reset(0)"
    environment = {k: x for k, x in os.environ.items() if k not in ("DISPLAY", "MUJOCO_GL")}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert (done.returncode, done.stdout + done.stderr, list(tmp_path.iterdir())) == (0, b"", [])
