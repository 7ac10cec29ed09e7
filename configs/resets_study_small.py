"""Replay ratio × resets on one easy task with a small SAC. It takes minutes on two cores."""

from ml_collections import ConfigDict

from jaxrl import grid


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "sac"
    config.env_name = "cartpole-balance"
    config.updates_per_step = grid(1, 4)
    config.resets = grid(False, True)

    config.hidden_dims = (32, 32)
    config.actor_lr = config.critic_lr = config.temp_lr = 1e-3
    config.init_temperature = 0.2
    config.batch_size = 64
    config.action_repeat = 8
    config.reset_interval = 2000
    config.start_training = 500
    config.max_steps = 4000
    config.eval_interval = config.diagnostics_interval = 500
    config.eval_episodes = 2
    config.num_seeds = 3
    return config
