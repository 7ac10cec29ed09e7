"""Implicit Q-Learning, for train_offline.py."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "iql"

    config.actor_lr = 3e-4
    config.critic_lr = 3e-4
    config.value_lr = 3e-4
    config.hidden_dims = (256, 256)
    config.discount = 0.99
    config.tau = 0.005

    config.expectile = 0.7
    config.beta = 3.0
    config.max_weight = 100.0
    config.deterministic_actor = False
    config.actor_decay_steps = 1_000_000  # 0 keeps the actor's learning rate constant

    config.reward_scale = 1.0
    config.reward_bias = 0.0
    config.normalize_rewards = False  # True multiplies rewards by 1,000 / return_range
    config.return_range = None  # measured on the training episodes
    return config
