"""Cost-to-go DQN on 7×7 Sokoban with one or two boxes: -Q is the number of moves that are left."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "dqn"
    config.env_name = "sokoban"
    # Short training episodes spend few steps on levels that can no longer be solved.
    config.env_kwargs = {"boxes": (1, 2), "back_max": 20, "time_limit": 10}
    config.eval_env_kwargs = {"time_limit": 50}

    config.discount = 1.0
    config.min_target = -20.0  # the cost of a dead end, which would otherwise grow for ever
    config.max_target = 0.0
    config.loss = "mse"
    config.target_period = 200
    config.critic_lr = 1e-3
    config.n_step = 3
    config.prioritized = True

    config.num_envs = 16
    config.epsilon_steps = 2000
    config.batch_size = 128
    config.replay_buffer_size = 100_000
    config.start_training = 200
    config.max_steps = 40_000
    config.eval_interval = 10_000
    config.eval_episodes = 500
    return config
