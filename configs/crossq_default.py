"""CrossQ: batch renormalisation, and no target networks. The paper's critics are 2048 wide."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "crossq"

    config.actor_lr = 1e-3
    config.critic_lr = 1e-3
    config.temp_lr = 1e-3
    config.optimizer = {"kind": "adam", "b1": 0.5}
    config.policy_delay = 3
    config.discount = 0.99

    config.hidden_dims = (256, 256)
    config.actor_network = {"norm": "batch"}
    config.critic_network = {"norm": "batch", "hidden_dims": (1024, 1024)}

    config.init_temperature = 1.0
    config.target_entropy = None  # minus the number of action dimensions
    return config
