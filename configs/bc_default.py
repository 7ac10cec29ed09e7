"""Behaviour cloning, for train_offline.py."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "bc"

    config.actor_lr = 3e-4
    config.hidden_dims = (256, 256)

    config.loss = "mse"  # or "gaussian" or "mixture"
    config.num_modes = 5
    config.min_log_std = -2.0  # before the tanh
    return config
