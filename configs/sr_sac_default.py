"""SR-SAC (D'Oro et al., 2023): SAC at a high replay ratio, with a reset every 2.56M updates."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "sac"
    config.algo_label = "sr_sac"
    config.updates_per_step = 32
    config.interventions = {"reset": {"every_updates": 2_560_000}}
    return config
