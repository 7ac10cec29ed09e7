"""Optimistic Actor-Critic, in epochs of 1,000 steps, with the paper's values for Humanoid."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "oac"
    config.beta_ub = 4.66
    config.delta = 23.53

    config.actor_lr = 3e-4
    config.critic_lr = 3e-4
    config.hidden_dims = (256, 256)
    config.discount = 0.99
    config.tau = 0.005

    config.temp_lr = 3e-4
    config.init_temperature = 1.0
    config.target_entropy = None  # minus half the number of action dimensions

    config.steps_per_epoch = config.eval_interval = 1000
    config.eval_episodes = 5
    config.background_eval = True
    return config
