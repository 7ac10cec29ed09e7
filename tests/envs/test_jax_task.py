import jax
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.envs import env_maker


def play(task):
    """Each step's (observation, reward, terminated), with the action 0."""
    key, step = jax.random.key(0), jax.jit(task.step)
    episode, done, steps = task.reset(key), False, []
    while not done:
        episode, reward, terminated, done = step(episode, np.zeros(task.spec.action_dim), key)
        steps.append((float(episode.observation[0]), float(reward), bool(terminated)))
    return steps


def test_action_repeat_stops_at_the_time_limit():
    task = env_maker("tests.jax_toys:JaxClock", action_repeat=2)()
    assert play(task) == [(2, 6, False), (4, 6, False), (5, 3, False)]


def test_action_repeat_stops_at_a_termination():
    task = env_maker("tests.jax_toys:JaxClock", {"length": 3}, action_repeat=2)()
    assert play(task) == [(2, 6, False), (3, 3, True)]


def test_only_tasks_that_step_alike_share_compiled_code():
    def task(name="JaxDrift", **options):
        return env_maker(f"tests.jax_toys:{name}", **options)()

    assert len({task(), task(), task(action_repeat=2), task(time_limit=7)}) == 3
    assert task("JaxClock") != task("JaxClock")  # two objects, which may differ in anything


def test_the_time_limit_of_gymnax_is_no_termination():
    pytest.importorskip("gymnax")
    steps = play(env_maker("gymnax/Pendulum-v1")())
    assert len(steps) == 200
    assert not any(terminated for *_, terminated in steps)


def test_a_misspelt_gymnax_task_is_named():
    pytest.importorskip("gymnax")
    with pytest.raises(UserError, match="'gymnax/Pendulum-v1'"):
        env_maker("gymnax/Pendulum")()


def test_gymnax_takes_discrete_actions():
    pytest.importorskip("gymnax")
    task, key = env_maker("gymnax/CartPole-v1")(), jax.random.key(0)
    episode, *_ = task.step(task.reset(key), jax.nn.one_hot(1, 2), key)
    assert episode.observation[1] > 0.1  # pushed to the right


def test_playground_steps_and_keeps_its_time_limit():
    pytest.importorskip("mujoco_playground")
    with jax.numpy_rank_promotion("allow"):
        steps = play(env_maker("playground/CartpoleBalance", {"episode_length": 4})())
    assert [terminated for *_, terminated in steps] == [False] * 4
    assert all(0.5 < reward <= 1 for _, reward, _ in steps)
