"""A search over TD3+BC on the data of `make demo-offline`. It takes minutes on two cores."""

from ml_collections import ConfigDict

from jaxrl import choice, log_uniform, uniform


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "td3_bc"
    config.alpha = log_uniform(1, 1000)
    config.discount = uniform(0.9, 1.0)
    config.actor_lr = choice(1e-4, 3e-4, 1e-3)
    config.critic_lr = choice(3e-4, 1e-3, 3e-3)
    config.draws = 10

    config.dataset = "runs/demo_offline_data"
    config.env_name = "Pendulum-v1"
    config.validation_fraction = 0.1
    config.hidden_dims = (64, 64)
    config.batch_size = 64
    config.max_steps = 10_000
    config.eval_interval = 2000
    config.num_seeds = 3
    return config
