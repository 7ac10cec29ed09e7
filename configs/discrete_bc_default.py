"""Behaviour cloning for discrete actions, for train_offline.py."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "discrete_bc"

    config.actor_lr = 3e-4
    config.hidden_dims = (256, 256)
    return config
