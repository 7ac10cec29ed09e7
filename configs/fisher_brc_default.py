"""Fisher-BRC, for train_offline.py."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "fisher_brc"

    config.actor_lr = 3e-4
    config.critic_lr = 3e-4
    config.hidden_dims = (256, 256, 256)
    config.discount = 0.99
    config.tau = 0.005

    config.temp_lr = 3e-4
    config.init_temperature = 1.0
    config.target_entropy = None  # minus the number of action dimensions

    config.fisher_weight = 0.1
    config.reward_bonus = 5.0
    config.pretrain_steps = 1_000_000  # the first updates only fit the behaviour policy
    config.behavior_lr = 1e-3
    config.behavior_hidden_dims = (256, 256)
    config.behavior_min_log_std = -20.0
    config.num_modes = 5

    config.reward_scale = 1.0
    config.reward_bias = 0.0
    config.normalize_rewards = False  # True multiplies rewards by 1,000 / return_range
    config.return_range = None  # measured on the training episodes

    config.max_steps = 2_000_000  # includes pretrain_steps
    return config
