"""The steps that follow each row, for agents with `replay_window_steps`, against walking a list."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import Batch, Spec, UserError
from jaxrl.agents import TD3
from jaxrl.buffers import Draw
from jaxrl.buffers.stores import Ring
from jaxrl.testing import check_functions
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.types import with_window
from tests.buffers import test_frame_store as frames
from tests.buffers.test_n_step import CAPACITY, MASK_AND_DONE, endings, insert
from tests.buffers.test_next_actions import read
from tests.support import random_columns, save_npz, train, train_offline

SPEC, STEPS = Spec.create(1, [-1], [1]), 4
ALGO = "tests.buffers.test_windows:Looker"


class Looker(TD3):
    """Reports whether a window begins with its row, and how much of it is real."""

    def replay_window_steps(self):
        return STEPS

    def update(self, state, batch, key, step):
        state, metrics = super().update(state, batch, key, step)
        first = jax.tree.map(lambda x: x[:, 0], batch.window)
        error = jnp.abs(first.next_observations - batch.next_observations).max()
        error += jnp.abs(first.rewards - batch.rewards).max()
        return state, metrics | {"error": error, "real": batch.window.is_real.mean()}


class IdleLooker(frames.Idle):
    def replay_window_steps(self):
        return STEPS


def walked(history, number, envs):
    """The window of transition `number`, as the fields of a `Window`."""
    steps = []
    for step in history[number::envs][:STEPS]:
        steps.append((step.actions, step.rewards, step.masks, step.next_observations, 1))
        if step.dones or not step.masks:
            break
    steps += [(*steps[-1][:4], 0)] * (STEPS - len(steps))
    return [np.array(field, np.float32) for field in zip(*steps, strict=True)]


def assert_walked(batch, row, history, number, envs):
    pairs = zip(
        (*batch[:6], *batch.window), (*history[number], *walked(history, number, envs)), strict=True
    )
    for found, expected in pairs:
        np.testing.assert_array_equal(np.ravel(found[row]), np.ravel(np.float32(expected)))


def numbered(ends):
    return [
        Batch(*np.float32([n, -n, n**2, *MASK_AND_DONE[end], n + 0.5]))
        for n, end in enumerate(ends)
    ]


@pytest.mark.parametrize("envs", [1, 3])
@given(st.lists(endings, min_size=3, max_size=40))
def test_a_buffer_matches_walking_each_environment(envs, ends):
    history, buffer = numbered(ends[: len(ends) // envs * envs]), Ring().init(SPEC, CAPACITY)
    for first in range(0, len(history), envs):
        buffer = insert(buffer, Batch(*np.array(history[first : first + envs]).T), first)
    regime = Regime(SPEC, CAPACITY, 1, 1, "float32", num_envs=envs)
    run, rows = Learner(Looker(), 0, {}, {}, {}, buffer=buffer), np.arange(CAPACITY)
    draw = Draw(rows, weights=np.float32(rows))
    batch = jax.device_get(read(run, draw, len(history) // envs, regime, None))
    assert np.array_equal(batch.weights, rows)
    for number in range(max(len(history) - CAPACITY, 0), len(history)):
        assert_walked(batch, number % CAPACITY, history, number, envs)


@given(st.lists(endings, min_size=12, max_size=12))
def test_a_dataset_is_walked_row_by_row_beside_any_number_of_environments(ends):
    history, rows = numbered(ends), np.arange(12)[::-1]
    dataset, regime = Batch(*np.array(history).T), Regime(SPEC, 12, 1, 1, "float32", num_envs=2)
    drawn = read(Learner(Looker(), 0, {}, {}, {}), Draw(None, rows), 0, regime, dataset)
    for batch in (jax.device_get(drawn), with_window(dataset, STEPS, rows)):
        for place, number in enumerate(rows):
            assert_walked(batch, place, history, number, 1)


@pytest.mark.parametrize("on_host", [False, True])
def test_frames_are_right_across_lost_lives_and_wrap_around(on_host):
    envs, capacity = 2, 12
    stack = frames.new_stack(frames.regime_of(3, envs, frames_on_host=on_host), capacity)
    rng = np.random.default_rng(0)
    players = [frames.play(rng, 3, 9, 256, True) for _ in range(frames.WIDTH * envs)]
    history = []  # of the first run
    for _ in range(30):
        transitions = [next(player) for player in players]
        frames.take_step(stack, transitions)
        history += [
            x._replace(observations=frames.seen(x[0]), next_observations=frames.seen(x[5]))
            for x in transitions[:envs]
        ]
        run = stack.learners._replace(agent=IdleLooker(discount=np.zeros(frames.WIDTH)))
        rows = frames.every_row(run, step=np.int32(stack.step), regime=stack.regime)
        batch = jax.tree.map(lambda x: np.asarray(x)[0], rows)
        for number in range(max(len(history) - capacity, 0), len(history)):
            assert_walked(batch, number % capacity, history, number, envs)


@pytest.mark.slow
def test_training_and_held_out_batches_have_normalised_windows(folder, tmp_path):
    dataset = save_npz(tmp_path / "data.npz", random_columns())
    results = train_offline(folder, dataset, algo=ALGO, max_steps=50, validation_fraction=0.2)
    for prefix in ("", "validation_"):
        assert results.curves(f"{prefix}error")[1].max() < 1e-6
    # In an episode of 20 steps, the last three windows lack 1, 2 and 3 steps.
    assert results.curves("validation_real")[1] == pytest.approx(1 - 6 / (20 * STEPS))


@pytest.mark.slow
def test_priorities_normalisers_resets_and_diagnostics_work_with_them(folder):
    settings = {"interventions": {"reset": {"at_steps": [40]}, "l2_init": {}}, "prioritized": True}
    settings |= {"observation_normalizer": "running", "reward_normalizer": "return_std"}
    results = train(folder, algo=ALGO, max_steps=50, diagnostics_interval=50, **settings)
    assert results.curves("error")[1].max() < 1e-6
    assert results.curves("real")[1].min() > 1 / STEPS
    assert not any(run.series("diagnostics_error") for run in results.runs.values())


def test_n_step_is_refused_since_it_would_be_ignored(folder):
    with pytest.raises(UserError, match="n_step"):
        train(folder, algo=ALGO, n_step=3)
    assert not folder.exists()


def test_check_functions_gives_them():
    check_functions(Looker(hidden_dims=(4,)))
