"""REDQ (Chen et al., 2021, arXiv:2101.05982): ten critics, and a random two in each TD target."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "sac"
    config.algo_label = "redq"
    config.num_critics = 10
    config.num_target_critics = 2
    config.value_reduction = "mean"
    config.updates_per_step = config.policy_delay = 20  # change both together
    return config
