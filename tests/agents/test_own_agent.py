"""An agent that is written with public names alone gets every feature of the built-in ones."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.agents import SharedEncoder
from jaxrl.networks import (
    ActionScores,
    Bottleneck,
    Net,
    TreeEncoder,
    best_action,
    epsilon_greedy,
    move_targets,
    rows_of,
)
from jaxrl.plasticity import weights_of
from tests.support import assert_same_outcome


class TwoStepQ(SharedEncoder):
    """Q-learning from images, with two-step returns."""

    lr: float = 1e-3

    discrete = True

    def init(self, key, spec):
        observation, optimizer = spec.blank_transition().observations, self.make_optimizer(self.lr)
        encoder = Net.create(TreeEncoder.create(self.encoder), optimizer, key, observation)
        scores = ActionScores(self.trunk({"hidden_dims": (8,)}, spec), spec.action_dim)
        module, features = Bottleneck(scores, self.latent_dim), encoder(observation)
        critic = Net.create(module, optimizer, key, features, with_target=True)
        return {"encoder": encoder, "critic": critic}

    def replay_window_steps(self):
        return 2

    def act(self, state, observations):
        return best_action(state["critic"](state["encoder"](observations)))

    def explore(self, state, observations, key):
        return epsilon_greedy(self.act(state, observations), 0.1, key)

    def critic_loss(self, state, batch, target):
        q = (state["critic"](batch.observations) * batch.actions).sum(-1)
        return ((q - target) ** 2).mean(), {}

    def update(self, state, batch, key, step):
        last = rows_of(batch.window, np.s_[:, -1])
        features = self.encode_batch(state["encoder"], last.next_observations)
        value = 0.5 * last.masks * state["critic"].apply_target(features).max(-1)
        target = jax.lax.stop_gradient((batch.window.is_real * batch.window.rewards).sum(1) + value)
        optimizer = self.make_optimizer(self.lr)
        state, _, metrics = self.update_encoder_and_critic(state, optimizer, batch, target)
        return move_targets(state, 0.01), metrics


@pytest.mark.slow
def test_pixels_windows_schedules_resets_injection_resume_and_export(tmp_path):
    config = {
        "algo": TwoStepQ,
        "encoder": {"channels": (2,)},
        "lr": {"kind": "linear", "start": 1e-2, "end": 0, "steps": 100},
        "env_name": "tests.pixel_toys:Stripes",
        "env_kwargs": {"discrete": True},
        "pixels": True,
        "interventions": {
            "reset": {"at_steps": [30]},
            "injection": {"layers": "critic", "at_steps": [40]},
        },
        **{"seeds": (0,), "start_training": 20, "batch_size": 8, "replay_buffer_size": 100},
        **{"eval_interval": 0, "log_interval": 25, "workers": 0, "tqdm": False},
    }
    results = jaxrl.train(config, save_dir=tmp_path / "straight", max_steps=50)
    for stop in (35, 50):
        jaxrl.train(config, save_dir=tmp_path / "resumed", max_steps=stop)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed", seeds=(0,))
    assert results.curves("lr")[1][0, -1] == pytest.approx(5e-3)
    assert results.curves("injection/injected")[1].tolist() == [[1]]

    policy = jaxrl.load_policy(tmp_path / "straight", 0)
    exported = jaxrl.load_policy(jaxrl.export_policy(policy, tmp_path / "policy"))
    assert weights_of(exported.state)["critic/frozen_heads/old_0/head/scores/kernel"].any()
    images = np.random.default_rng(0).integers(256, size=(20, 3, 16, 16, 1), dtype=np.uint8)
    np.testing.assert_array_equal(exported(images), policy(images))
