"""TD3 with behaviour cloning, for train_offline.py."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "td3_bc"

    config.actor_lr = 3e-4
    config.critic_lr = 3e-4
    config.hidden_dims = (256, 256)
    config.discount = 0.99
    config.tau = 0.005

    config.exploration_noise = 0.1  # only when collecting data
    config.target_noise = 0.2
    config.target_noise_clip = 0.5
    config.policy_delay = 2

    config.alpha = 2.5  # the weight of the value against cloning

    config.reward_scale = 1.0
    config.reward_bias = 0.0
    config.normalize_rewards = False  # True multiplies rewards by 1,000 / return_range
    config.return_range = None  # measured on the training episodes
    return config
