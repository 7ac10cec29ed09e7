"""Deep Deterministic Policy Gradient. Flags may be set here too: `config.max_steps = 500_000`."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "ddpg"

    config.actor_lr = 3e-4
    config.critic_lr = 3e-4
    config.hidden_dims = (256, 256)
    config.discount = 0.99
    config.tau = 0.005

    config.exploration_noise = 0.2
    return config
