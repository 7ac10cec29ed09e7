"""Fisher-BRC for a small, narrow dataset, such as one expert's episodes. Chosen on Pendulum."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "fisher_brc"
    config.algo_label = "fisher_brc_narrow"
    config.hidden_dims = config.behavior_hidden_dims = (64, 64)
    config.critic_lr = 1e-3
    config.fisher_weight = 1.0  # flatter offsets leave the choice of action to the behaviour policy
    config.target_entropy = -2.5  # for one action dimension; multiply it by their number
    config.behavior_min_log_std = -2.0
    config.pretrain_steps = 20_000
    config.max_steps = 50_000  # includes pretrain_steps
    return config
