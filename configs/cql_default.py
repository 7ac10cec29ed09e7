"""Conservative Q-Learning, for train_offline.py."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "cql"

    config.actor_lr = 3e-4
    config.critic_lr = 3e-4
    config.hidden_dims = (256, 256)
    config.discount = 0.99
    config.tau = 0.005

    config.temp_lr = 3e-4
    config.init_temperature = 1.0
    config.target_entropy = None  # minus the number of action dimensions

    config.conservative_weight = 5.0
    config.variant = "entropy"  # or "kl"
    config.num_samples = 10  # actions drawn from each of three proposals
    config.softmax_temperature = 1.0
    config.lagrange_threshold = None  # if set, the penalty is tuned to hold the gap at this value
    config.max_backup = False
    config.backup_entropy = False
    config.tune_temperature = True
    config.bc_warmup_steps = 0

    config.reward_scale = 1.0
    config.reward_bias = 0.0
    config.normalize_rewards = False  # True multiplies rewards by 1,000 / return_range
    config.return_range = None  # measured on the training episodes
    return config
