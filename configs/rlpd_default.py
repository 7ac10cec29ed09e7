"""RLPD (Ball et al., 2023, arXiv:2302.02948), for `jaxrl train --prefill DATASET`."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "rlpd"
    config.prefill_share = 0.5
    config.updates_per_step = config.policy_delay = 20  # change both together
    config.start_training = 5000
    config.max_steps = 250_000

    config.actor_lr = 3e-4
    config.critic_lr = 3e-4
    config.hidden_dims = (256, 256)
    config.discount = 0.99
    config.tau = 0.005

    config.temp_lr = 3e-4
    config.init_temperature = 1.0
    config.target_entropy = None  # minus half the number of action dimensions

    config.num_critics = 10
    config.num_target_critics = 2
    config.backup_entropy = True

    config.reward_scale = 1.0
    config.reward_bias = 0.0
    config.normalize_rewards = False  # True multiplies rewards by 1,000 / return_range
    config.return_range = None  # measured on the training episodes
    return config
