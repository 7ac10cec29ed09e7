"""`make demo-offline`: TD3+BC learns to swing a pendulum up from a random policy's episodes."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "td3_bc"
    config.hidden_dims = (64, 64)
    config.actor_lr = config.critic_lr = 1e-3
    config.alpha = 250.0  # random actions are hardly worth cloning

    config.dataset = "runs/demo_offline_data"
    config.env_name = "Pendulum-v1"
    config.validation_fraction = 0.1
    config.num_seeds = 4
    config.max_steps = 20_000
    config.eval_interval = 2000
    config.save_dir = "runs/demo_offline"
    return config
