"""A small DQN that balances CartPole-v1. Five seeds take minutes on two cores."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "dqn"
    config.env_name = "CartPole-v1"
    config.hidden_dims = (64, 64)
    config.critic_lr = 5e-4
    config.loss = "mse"
    config.target_period = 250
    config.epsilon_steps = 10_000

    config.n_step = 3
    config.prioritized = True
    config.importance_updates = 50_000
    config.batch_size = 64
    config.start_training = 1000
    config.max_steps = 100_000
    config.eval_episodes = 20
    return config
