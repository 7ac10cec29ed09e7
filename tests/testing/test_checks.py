"""`check_agent` passes sound agents, including each recipe, and names the faults of others."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.agents import DDPG, make_agent
from jaxrl.config import load_config
from jaxrl.testing import check_agent, check_functions

SMALL = {"hidden_dims": (32,), "actor_lr": 1e-3, "critic_lr": 3e-3}
RECIPES = {
    "redq": {"num_critics": 3, "policy_delay": 2},
    "droq": {"policy_delay": 2},
    "crossq": {"critic_network.hidden_dims": (32,)},
    # A recipe's actor has the same kind of trunk as its critics, so checking one is enough.
    "simba": {"actor_network": "mlp", "critic_network.hidden_dims": (16,)},
    "bro": {"actor_network": "mlp", "critic_network.hidden_dims": (16,), "num_quantiles": 5},
    "xqc": {"critic_network.hidden_dims": (32,)},
    "simba_v2": {"hidden_dims": (16,), "critic_network.hidden_dims": (16,)},
    "flash_sac": {"hidden_dims": (16,), "critic_network.hidden_dims": (16,)},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RECIPES)
def test_each_recipe_passes(name):
    config = load_config(jaxrl.read_config(f"{name}_default", **SMALL | RECIPES[name]), {})
    check_agent(config.algo, **config.hyperparameters)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dqn", "discrete_cql", "oac"])
def test_other_kinds_of_agent_pass(algo):
    # OAC's default shift, of seven deviations, is for the 17 dimensions of a humanoid.
    own = SMALL | {"delta": 23.53 / 17} if algo == "oac" else {}
    check_agent(algo, **{"hidden_dims": (32,), "critic_lr": 3e-3} | own)


class Unbounded(DDPG):
    def explore(self, state, observations, key):
        return self.act(state, observations) + 1


class Wordy(DDPG):
    def measure(self, state, batch):
        return {"rewards": batch.rewards}


class Fragile(DDPG):
    def actor_loss(self, state, batch):
        return (jnp.arctanh(batch.actions) * self.act(state, batch.observations)).mean(), {}


class Idle(DDPG):
    def update(self, state, batch, key, step):
        return state, {}


@pytest.mark.parametrize(
    ("agent", "fault"),
    [(Unbounded, "outside"), (Wordy, "not a scalar"), (Fragile, "of ±1"), (Idle, "no weight")],
)
def test_faults_in_functions(agent, fault):
    with pytest.raises(AssertionError, match=fault):
        check_functions(agent(hidden_dims=(4,)))


class Contrary(DDPG):
    def actor_loss(self, state, batch):
        return -super().actor_loss(state, batch)[0], {}


class Impure(DDPG):
    def explore(self, state, observations, key):
        noise = jax.pure_callback(
            lambda: np.float32(next(CALLS) % 7 / 9), jax.ShapeDtypeStruct((), "f")
        )
        return self.act(state, observations) * noise


CALLS = itertools.count()


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "fault"), [(Contrary, "its returns are"), (Impure, "differs")])
def test_faults_in_training(agent, fault, capsys):
    with pytest.raises(AssertionError, match=fault):
        check_agent(agent, steps=500, hidden_dims=(4,))
    announced = capsys.readouterr().err.count("Checking ")
    assert announced == (4 if agent is Contrary else 2)


ENCODER = {"channels": (2,), "kernel_size": 1, "strides": 4}


@pytest.mark.slow
def test_an_agent_can_be_checked_on_images():
    network = {"encoder": ENCODER | {"features": 8}}
    check_agent("bc", 300, pixels=True, hidden_dims=(16,), actor_lr=3e-3, actor_network=network)


@pytest.mark.slow
def test_an_agent_that_needs_pixels_and_windows_gets_them():
    sizes = {"hidden_dim": 4, "horizon": 2, "max_horizon": 2, "prediction_steps": 1}
    check_functions(make_agent("sr_spr", {"encoder": ENCODER, **sizes}))
