"""CRR for a small, narrow dataset, such as one expert's episodes. Chosen on Pendulum."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "crr"
    config.algo_label = "crr_narrow"
    config.hidden_dims = (64, 64)
    config.actor_lr = config.critic_lr = 1e-3
    config.beta = 10.0  # flatter weights, since such data say little about other actions
    config.max_steps = 20_000
    return config
