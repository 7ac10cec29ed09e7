"""Whole runs on the frame store: what they save, how they resume, and where the frames lie."""

import flax.linen as nn
import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import cli
from jaxrl.agents import Agent, mean_over_rows, static
from jaxrl.datasets import read_dataset
from jaxrl.networks import Net, descend
from jaxrl.storage.folder import ResultFolder
from tests import support
from tests.support import assert_same_outcome, finish, start, transitions

RUN = {
    **support.TINY,
    **{"algo": f"{__name__}:Reader", "env_name": f"{__name__}:Clock", "pixels": True},
    **{"replay_buffer_size": 100, "max_steps": 200, "checkpoint_freq": 30, "num_envs": 2},
    **{"eval_interval": 0, "log_interval": 10},
}


class Clock(gymnasium.Env):
    """Shows the episode's number and the time. Episodes are short, and end in both ways."""

    observation_space = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.image = self.np_random.integers(256, size=(8, 8, 1), dtype=np.uint8)
        self.image[0, 0], self.length = 0, self.np_random.integers(1, 6)
        return self.image.copy(), {}

    def step(self, action):
        self.image[0, 0] += 1
        time = int(self.image[0, 0, 0])
        is_over = time == self.length
        return self.image.copy(), time, is_over and time % 2 == 0, is_over and time % 2 == 1, {}


class Reader(Agent):
    """Fits rewards to images, and fails if a row of its batch cannot have happened."""

    hidden_dims: tuple[int, ...] = static(())  # which `support.TINY` sets

    def init(self, key, spec):
        inputs = jnp.zeros(spec.blank_transition().observations.size)
        return {"net": Net.create(nn.Dense(1), self.make_optimizer(0.01), key, inputs)}

    def act(self, state, observations):
        return jnp.tanh(state["net"](observations.reshape(*observations.shape[:-3], -1) / 255))

    def explore(self, state, observations, key):
        return self.act(state, observations)

    def loss(self, state, batch):
        errors = self.act(state, batch.next_observations)[:, 0] - batch.rewards
        return mean_over_rows(errors**2, errors, batch)

    def update(self, state, batch, key, step):
        state, metrics = descend(state, "net", self.make_optimizer(0.01), self.loss, batch)
        frames = jnp.concatenate([batch.observations, batch.next_observations[..., -1:]], -1)
        times = jnp.maximum(batch.rewards[:, None] + jnp.arange(-3, 1)[None], 0)
        is_wrong = (frames[:, 0, 0] != times).any(1) | (frames != frames[..., :1])[:, 1:].any(
            (1, 2, 3)
        )
        # A loss that is not finite stops the run, so no batch escapes the check.
        return state, metrics | {"check_loss": jnp.where(is_wrong.any(), jnp.nan, 0.0)}


def train(folder, **changes):
    results = jaxrl.train(RUN, save_dir=folder, **changes)
    assert [x.failure for x in results.runs.values()] == [None, None]
    return folder


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    return train(tmp_path_factory.mktemp("straight"))


def test_the_saved_buffer_has_whole_episodes_with_their_last_frames(straight):
    rows = transitions(straight, 0)
    times = rows["next_observations"][:, :, 0]
    np.testing.assert_array_equal(times, np.maximum(rows["rewards"][:, None] + [-2, -1, 0], 0))
    assert {(0, 1), (1, 1), (1, 0)} == set(zip(rows["masks"], rows["dones"], strict=True))


def test_checkpoints_write_only_new_frames(straight):
    checkpoints = ResultFolder(straight).run(0).checkpoints
    pieces = [x for _, x in checkpoints.replay_rows(checkpoints.newest_intact()[0])]
    assert [len(x["dones"]) for x in pieces] == [60, 40]
    for piece in pieces:  # each environment's stack at the start, and one more for each episode
        assert len(piece["frames"]) <= len(piece["dones"]) + piece["dones"].sum() + 2 * 2 * 3


def test_a_run_that_is_extended_and_moved_to_the_host_keeps_its_bits(straight, tmp_path):
    train(tmp_path, max_steps=47)
    train(tmp_path, max_steps=133, frames_on="host")
    assert_same_outcome(train(tmp_path), straight)


def test_a_seed_does_not_depend_on_its_neighbours_episodes(straight, tmp_path):
    assert_same_outcome(train(tmp_path, seeds=(7, 1)), straight, seeds=[1])


def test_a_seed_may_join_a_stack_whose_rings_have_grown(straight, tmp_path):
    jaxrl.train(RUN, save_dir=tmp_path, seeds=(1,), max_steps=71)
    assert_same_outcome(train(tmp_path), straight)


@pytest.mark.slow
def test_a_worker_that_overlaps_and_primes_draws_the_same_from_the_host(tmp_path):
    how = {"overlap": True, "priming_updates": 130, "updates_per_step": 2, "max_steps": 70}
    process = start(tmp_path / "host", **RUN | how | {"frames_on": "host", "workers": 1})
    train(tmp_path / "device", **how)
    finish(process)
    assert_same_outcome(tmp_path / "host", tmp_path / "device")


class Sorter(Reader):
    """Always takes the action 1, and counts the rows that have another."""

    def explore(self, state, observations, key):
        return jnp.ones_like(self.act(state, observations))

    def update(self, state, batch, key, step):
        state, metrics = super().update(state, batch, key, step)
        return state, metrics | {"others": (batch.actions < 1).mean()}


def test_a_batch_that_is_partly_from_prefill_has_each_rows_own_frames(tmp_path):
    words = [str(tmp_path / "data"), f"--env_name={RUN['env_name']}", "--pixels", "--episodes=30"]
    assert cli.main(["record", *words]) == 0
    given = len(read_dataset(words[0], pixels=True).transitions.rewards)
    results = jaxrl.train(
        RUN, save_dir=tmp_path / "run", algo=f"{__name__}:Sorter", prefill=words[0]
    )
    assert [x.failure for x in results.runs.values()] == [None, None]
    steps, shares = results.curves("others")
    once_full = shares[:, steps > 100]
    assert once_full.mean() == pytest.approx(given / (given + 100), abs=0.05)
