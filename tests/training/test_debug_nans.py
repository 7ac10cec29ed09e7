"""With JAX_DEBUG_NANS, a NaN leads to its line, and a healthy run does not notice."""

import os

import jax
import jax.numpy as jnp
import pytest

from jaxrl.agents import SAC, TD3BC
from jaxrl.envs import env_maker
from jaxrl.policies import playing
from tests.jax_toys import JaxClock
from tests.support import assert_same_outcome, finish, start, train, train_offline


class LogOfNegative(SAC):
    def critic_loss(self, state, batch, key):
        loss, metrics = super().critic_loss(state, batch, key)
        return loss + jnp.log(batch.rewards).mean(), metrics


class SteepAtZero(TD3BC):
    """Has a finite loss whose gradient is NaN, in the `cond` of a delayed actor."""

    def actor_loss(self, state, batch):
        loss, metrics = super().actor_loss(state, batch)
        return loss + jnp.linalg.norm(jnp.zeros(2) * loss), metrics


class WithoutValue(JaxClock):
    def metrics(self, state):
        return {"nothing": jnp.nan}


@pytest.mark.slow
def test_the_command_shows_the_line_of_the_loss(folder):
    environment = os.environ | {"JAX_DEBUG_NANS": "1"}
    output = finish(start(folder, environment, algo=f"{__name__}:LogOfNegative"), status=1)
    assert "Seed 0 has a NaN in update 1 " in output
    assert "jnp.log(batch.rewards).mean(), metrics\n  The operation was log of" in output


@pytest.mark.slow
def test_a_gradients_nan_leads_to_its_line_offline(folder, dataset):
    with jax.debug_nans(True), pytest.raises(FloatingPointError) as caught:
        train_offline(folder, dataset, algo=SteepAtZero)
    assert "jnp.linalg.norm(" in str(caught.value).splitlines()[-2]


@pytest.mark.slow
@pytest.mark.parametrize("env_name", ["tests.toys:Drift", "tests.jax_toys:JaxDrift"])
def test_a_healthy_run_keeps_its_bits(tmp_path, env_name):
    settings = {"env_name": env_name, "max_steps": 100, "diagnostics_interval": 100}
    with jax.debug_nans(True):
        train(tmp_path / "checked", background_eval=True, **settings)
        assert jax.debug_nans.value
    train(tmp_path / "plain", **settings)
    assert_same_outcome(tmp_path / "checked", tmp_path / "plain")


def test_a_metric_without_a_value_does_not_stop_an_evaluation():
    with jax.debug_nans(True):
        (episode,) = playing.play(env_maker(f"{__name__}:WithoutValue"), [(lambda *_: [0.0], 0)])
    assert episode.rewards.sum() == 15
