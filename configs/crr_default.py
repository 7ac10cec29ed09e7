"""Critic Regularized Regression, for train_offline.py."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "crr"

    config.actor_lr = 1e-4
    config.critic_lr = 1e-4
    config.hidden_dims = (256, 256)
    config.discount = 0.99

    config.target_period = 100
    config.weighting = "exponential"  # or "binary"
    config.baseline = "mean"  # or "max"
    config.num_samples = 4  # actions drawn for each state
    config.beta = 1.0
    config.max_weight = 20.0
    config.min_log_std = -2.0  # before the tanh

    config.reward_scale = 1.0
    config.reward_bias = 0.0
    config.normalize_rewards = False  # True multiplies rewards by 1,000 / return_range
    config.return_range = None  # measured on the training episodes
    return config
