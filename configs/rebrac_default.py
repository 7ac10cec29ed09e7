"""ReBRAC (Tarasov et al., 2023, arXiv:2305.09836)."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "rebrac"
    config.batch_size = 1024
    config.normalize_observations = False

    config.actor_lr = 1e-3
    config.critic_lr = 1e-3
    config.hidden_dims = (256, 256, 256)
    config.discount = 0.99
    config.tau = 0.005

    config.exploration_noise = 0.1  # only when collecting data
    config.target_noise = 0.2
    config.target_noise_clip = 0.5
    config.policy_delay = 2

    # The defaults of the authors' code, which stay near the data. Lower both to surpass it.
    config.actor_bc_weight = 1.0
    config.critic_bc_weight = 1.0

    config.reward_scale = 1.0
    config.reward_bias = 0.0
    config.normalize_rewards = False  # True multiplies rewards by 1,000 / return_range
    config.return_range = None  # measured on the training episodes
    return config
