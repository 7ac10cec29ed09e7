"""Trains a small TD3 expert for each of 24 cheetahs, in minutes on two cores."""

from ml_collections import ConfigDict

from jaxrl import grid


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "td3"
    config.env_name = "cheetah-speed"
    config.env_kwargs = {
        "speed": grid(-3.0, -2.0, -1.0, 1.0, 2.0, 3.0),
        "length": grid(0.4, 0.5, 0.6, 0.7),
    }

    config.hidden_dims = (64, 64)
    config.actor_lr = config.critic_lr = 1e-3
    config.discount = 0.95
    config.tau = 0.01
    config.batch_size = 64
    config.action_repeat = 4
    config.start_training = 2500
    config.max_steps = config.eval_interval = 30_000
    config.eval_episodes = 3
    config.diagnostics_interval = 0
    config.num_seeds = 1
    return config
