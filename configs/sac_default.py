"""Soft Actor-Critic. Flags may be set here too: `config.max_steps = 500_000`."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "sac"

    config.actor_lr = 3e-4
    config.critic_lr = 3e-4
    config.hidden_dims = (256, 256)
    config.discount = 0.99
    config.tau = 0.005

    config.temp_lr = 3e-4
    config.init_temperature = 1.0
    config.target_entropy = None  # minus half the number of action dimensions
    return config
