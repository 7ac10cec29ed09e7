import copy

import numpy as np
import pytest

from jaxrl.agents import DDPGLearner, SACLearner
from jaxrl.datasets import ParallelReplayBuffer
from jaxrl.evaluation import evaluate
from jaxrl.training.named_arrays import to_named
from jaxrl.utils import make_env
from tests import toys
from tests.support import bits, flip_bit

DRIFT = "tests.toys:Drift"


def short_clock():
    return toys.Clock(limit=3)


def new_learner(cls=SACLearner, seed=0):
    return cls(seed, np.zeros((1, 2)), np.zeros((1, 2)), num_seeds=2, hidden_dims=(8, 8))


def new_buffer(seed=0):
    return ParallelReplayBuffer(toys.Drift.observation_space, 2, 250, num_seeds=2, seed=seed)


def collect(env, buffer, policy, steps):
    observations = env.reset()
    for _ in range(steps):
        actions = policy(observations)
        reached, rewards, dones, infos = env.step(actions)
        masks = env.generate_masks(dones, infos)
        buffer.insert(observations, actions, rewards, masks, dones, reached)
        observations, _ = env.reset_where_done(reached, dones)


@pytest.mark.parametrize("cls", [SACLearner, DDPGLearner])
def test_a_saved_learner_and_buffer_go_on_alike(tmp_path, cls):
    learner, buffer = new_learner(cls), new_buffer()
    for _ in range(2):
        collect(make_env(DRIFT, 0, num_envs=2), buffer, learner.sample_actions, 150)
        learner.update(buffer.sample_parallel_multibatch(8, 3), num_updates=3)
        learner.save_state(tmp_path)
        buffer.save(tmp_path)
    loaded, loaded_buffer = copy.deepcopy(new_learner(cls, seed=9)), new_buffer(seed=9)
    loaded.load_state(tmp_path)
    loaded_buffer.load(tmp_path)
    assert loaded_buffer.size == 250
    ours, theirs = (
        x.update(rows.sample_parallel_multibatch(8, 3), num_updates=3)
        for x, rows in ((learner, buffer), (loaded, loaded_buffer))
    )
    assert ours["critic_loss"].shape == (2,)
    assert bits(ours) == bits(theirs)
    assert bits(to_named(learner.state)) == bits(to_named(loaded.state))


def test_seeds_have_their_own_environments_and_replay_indices():
    env, buffer = make_env(DRIFT, 0, num_envs=2), new_buffer()
    first = env.reset()
    assert not np.isin(first[0], first[1]).any()
    np.testing.assert_array_equal(make_env(DRIFT, 1, num_envs=2).reset()[0], first[1])
    assert not np.isin(make_env(DRIFT, 0, eval_episodes=1, num_envs=2).reset(), first).any()
    for number in range(100):
        buffer.insert(first, first, [number] * 2, [1, 1], [0, 0], first)
    rewards = np.array(buffer.sample_parallel_multibatch(8, 3).rewards)
    assert len(np.unique(rewards.reshape(6, 8), axis=0)) == 6


def test_time_limits_keep_mask_1_and_end_evaluations():
    env = make_env(f"{__name__}:short_clock", 0, num_envs=2)
    learner = SACLearner(0, np.zeros((1, 1)), np.zeros((1, 1)), num_seeds=2, hidden_dims=(8,))
    assert evaluate(learner, env, 2, episode_length=1000)["return"].tolist() == [3, 3]
    env.reset()
    *_, (observations, _, dones, infos) = (env.step(env.action_space.sample()) for _ in range(3))
    assert (observations.tolist(), dones.tolist()) == ([[3], [3]], [True, True])
    assert env.generate_masks(dones, infos).tolist() == [1, 1]


def test_every_reset_gives_other_weights():
    learner, actions = new_learner(), set()
    for _ in range(3):
        actions |= set(map(tuple, learner.sample_actions(np.ones((2, 2)), temperature=0)))
        learner.reset()
    assert len(actions) == 6


def test_damage_is_heard_even_where_a_script_hides_exceptions(tmp_path):
    new_learner().save_state(tmp_path)
    flip_bit(tmp_path / "agent.safetensors", -1)
    with pytest.warns(UserWarning, match="damaged"), pytest.raises(Exception, match="damaged"):
        new_learner().load_state(tmp_path)
