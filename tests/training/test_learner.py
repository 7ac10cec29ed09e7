"""What one step does with a stack's buffers and random streams."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import Batch, Spec
from jaxrl.agents import SAC, TD3
from jaxrl.buffers.rows import gather
from jaxrl.networks import move_targets
from jaxrl.streams import Stream, stream_key
from jaxrl.training import learner as one_run
from jaxrl.training import updates
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.run_axis import over_runs, take
from jaxrl.training.stack import Stack

REGIME = Regime(Spec.create(2, [-1, -1], [1, 1]), 4, 1, first_update_step=10, precision="float32")
ROWS = 1000
learn = over_runs(updates.learn, static=["regime"])


class Spy(TD3):
    """Reports what an update was given."""

    def update(self, state, batch, key, step):
        targets = state["actor"].apply_target(batch.next_observations)
        noise = self.next_actions(state, batch, key) - targets
        return state, {"rewards": batch.rewards, "noise": noise, "step": step}


def two_learners(agent) -> Learner:
    """Seeds 0 and 1, with the same transitions. Each has a reward of its own."""
    stack, rng = Stack(agent, REGIME, 2, ROWS), np.random.default_rng(0)
    blank = REGIME.spec.blank_transition()
    rows = Batch(*(rng.uniform(0, 0.1, (ROWS, *x.shape)).astype(np.float32) for x in blank))
    for seed in (0, 1):
        stack.admit(seed, seed, agent, None)
        stack.load_replay(seed, [(0, rows._asdict())])
    return stack.learners


def test_seeds_draw_their_own_rows_and_noise():
    learners = two_learners(Spy(hidden_dims=(8,), target_noise=0.1))
    seen = [learn(learners, step=step, stored=ROWS, regime=REGIME)[1] for step in (10, 11)]
    assert len({tuple(rows.tolist()) for x in seen for rows in x["rewards"]}) == 4
    assert seen[0]["noise"].shape == (2, 4, 2)
    assert np.unique(np.round(seen[0]["noise"], 6)).size == 16
    assert [x["step"].tolist() for x in seen] == [[0, 0], [1, 1]]


@pytest.mark.parametrize("batches_ahead", [1, 3, 4])
def test_replay_ratio_4_is_four_updates_on_four_batches(monkeypatch, batches_ahead):
    monkeypatch.setattr(
        updates, "MOST_BYTES_AHEAD", batches_ahead * 4 * REGIME.spec.transition_bytes
    )
    learn = over_runs(updates.learn, static=["regime"])
    learners = two_learners(SAC(hidden_dims=(8,), actor_lr=0.01, critic_lr=0.01))
    regime = dataclasses.replace(REGIME, updates_per_epoch=4)
    together, _ = learn(learners, step=11, stored=ROWS, regime=regime)
    run = jax.device_put(take(learners, 1))
    agent, seed, state, buffer = run.agent, run.seed, run.state, run.buffer
    update = jax.jit(SAC.update)
    for number in (4, 5, 6, 7):
        batch = gather(
            buffer, jax.random.randint(stream_key(seed, Stream.REPLAY, number), (4,), 0, ROWS)
        )
        state, _ = update(agent, state, batch, stream_key(seed, Stream.UPDATE, number), number)
    for ours, theirs in zip(*map(jax.tree.leaves, (take(together.state, 1), state)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


class Cautious(SAC):
    """Trains on a gradient norm, and logs it too."""

    def update(self, state, batch, key, step):
        state, metrics = super().update(state, batch, key, step)
        return move_targets(state, 1 / (1 + metrics["critic_gnorm"])), metrics


def test_gradient_norms_are_skipped_only_as_metrics_that_nobody_logs():
    learners = two_learners(Cautious(hidden_dims=(8,)))
    (logged, full), (unlogged, lean) = (
        learn(learners, step=10, stored=ROWS, regime=REGIME, is_logged=x) for x in (True, False)
    )
    assert (full["critic_gnorm"].min() > 0, lean["critic_gnorm"].max()) == (True, 0)
    jax.tree.map(np.testing.assert_array_equal, logged.state, unlogged.state)


def test_runs_in_a_stack_may_differ_in_float_hyperparameters():
    stack = Stack(SAC(hidden_dims=(8,)), REGIME, 2, ROWS)
    for slot, temperature in enumerate((0.5, 2.0)):
        stack.admit(slot, 0, SAC(hidden_dims=(8,), init_temperature=temperature), None)
    _, metrics = learn(stack.learners, step=10, stored=1, regime=REGIME)
    assert metrics["temperature"].tolist() == pytest.approx([0.5, 2.0])


def test_actions_are_uniform_until_the_first_update():
    learner = jax.device_put(take(two_learners(SAC(hidden_dims=(8,))), 0))
    regime = dataclasses.replace(REGIME, first_update_step=2001)
    act = jax.vmap(lambda made: one_run.next_actions(learner, jnp.zeros((1, 2)), made, regime)[0])
    actions = np.array(act(jnp.arange(2100)))
    counts, _ = np.histogram(actions[:2000], bins=4, range=(-1, 1))
    np.testing.assert_allclose(counts, 1000, atol=110)
    # At a zero observation, a new policy has mean 0 and deviation e⁻⁴.
    assert np.abs(actions[1999]).max() > 0.1 > np.abs(actions[2000:]).max()
