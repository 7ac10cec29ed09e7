"""The action that followed each transition, for agents with `needs_next_actions`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxrl import Batch, Spec
from jaxrl.agents import TD3
from jaxrl.buffers import Draw
from jaxrl.buffers.stores import Ring
from jaxrl.testing import check_functions
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.sampling import batch_of
from jaxrl.types import with_next_actions
from tests.buffers.test_n_step import CAPACITY, MASK_AND_DONE, endings, insert
from tests.support import random_columns, save_npz, train, train_offline

SPEC = Spec.create(1, [-1], [1])
ALGO = "tests.buffers.test_next_actions:Follower"
read = jax.jit(batch_of, static_argnames="regime")


class Follower(TD3):
    """Reports how far the next actions are from a tenth of the next observations."""

    needs_next_actions = True

    def update(self, state, batch, key, step):
        state, metrics = super().update(state, batch, key, step)
        errors = jnp.abs(batch.next_actions - batch.next_observations[:, :2] / 10).sum(-1)
        known = batch.next_action_known
        return state, metrics | {"error": (known * errors).max(), "known": known.mean()}


def followed_by_hand(history, number, envs, steps):
    """The next action of transition `number`, and whether it is known."""
    own = history[number::envs]
    for place, last in enumerate(own[:steps], start=1):  # noqa: B007
        if last.dones or not last.masks:
            break
    is_known = not last.dones and place < len(own)
    return own[place].actions if is_known else last.actions, is_known


def numbered(ends):
    return [Batch(*np.float32([n, -n, 0, *MASK_AND_DONE[end], n])) for n, end in enumerate(ends)]


@pytest.mark.parametrize(("steps", "envs"), [(1, 1), (1, 3), (3, 2)])
@given(st.lists(endings, min_size=3, max_size=40))
def test_a_buffer_matches_following_each_environment_by_hand(steps, envs, ends):
    history, buffer = numbered(ends[: len(ends) // envs * envs]), Ring().init(SPEC, CAPACITY)
    for first in range(0, len(history), envs):
        buffer = insert(buffer, Batch(*np.array(history[first : first + envs]).T), first)
    regime = Regime(SPEC, CAPACITY, 1, 1, "float32", num_envs=envs, n_step=steps)
    run = Learner(Follower(), 0, {}, {}, {}, buffer=buffer)
    batch = read(run, Draw(np.arange(CAPACITY)), len(history) // envs, regime, None)
    found = np.column_stack([batch.next_actions, batch.next_action_known])
    for number in range(max(len(history) - CAPACITY, 0), len(history)):
        assert tuple(found[number % CAPACITY]) == followed_by_hand(history, number, envs, steps)


@pytest.mark.parametrize("steps", [1, 3])
@given(st.lists(endings, min_size=12, max_size=12))
def test_a_dataset_is_followed_row_by_row_beside_any_number_of_environments(steps, ends):
    history = numbered(ends)
    dataset = Batch(*np.array(history).T)
    regime = Regime(SPEC, 12, 1, 1, "float32", num_envs=2, n_step=steps)
    batch = read(Learner(Follower(), 0, {}, {}, {}), Draw(None, np.arange(12)), 0, regime, dataset)
    expected = [followed_by_hand(history, number, 1, steps) for number in range(12)]
    for found in (batch, with_next_actions(dataset))[: 2 if steps == 1 else 1]:
        assert np.array_equal(np.column_stack(found[6:8]), expected)


@pytest.mark.slow
def test_training_and_held_out_batches_have_them(folder, tmp_path):
    columns = random_columns()
    columns["actions"] = columns["observations"] / 10
    dataset = save_npz(tmp_path / "data.npz", columns)
    settings = {"algo": ALGO, "max_steps": 50, "normalize_observations": False}
    results = train_offline(folder, dataset, validation_fraction=0.2, **settings)
    for prefix in ("", "validation_"):
        assert results.curves(f"{prefix}error")[1].max() < 1e-6
    assert results.curves("validation_known")[1] == pytest.approx(19 / 20)


@pytest.mark.slow
def test_priorities_resets_and_diagnostics_work_with_them(folder):
    resets = {"reset": {"at_steps": [40]}, "l2_init": {}}
    settings = {"prioritized": True, "interventions": resets, "diagnostics_interval": 50}
    results = train(folder, algo=ALGO, max_steps=50, **settings)
    assert results.curves("known")[1].min() > 0
    assert not any(run.series("diagnostics_error") for run in results.runs.values())


def test_check_functions_gives_them():
    check_functions(Follower(hidden_dims=(4,)))
