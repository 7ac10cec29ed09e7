"""`make demo`: five seeds of a small SAC learn to swing a pendulum up."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "sac"
    config.hidden_dims = (64, 64)
    config.actor_lr = config.critic_lr = config.temp_lr = 1e-3

    config.env_name = "Pendulum-v1"
    config.num_seeds = 5
    config.max_steps = 20_000
    config.start_training = 1000
    config.eval_interval = 1000
    config.save_dir = "runs/demo"
    return config
