"""Double dueling DQN. `--n_step` and `--prioritized` are flags, as for any agent."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "dqn"
    config.env_name = "CartPole-v1"

    config.optimizer = "adam"
    config.critic_lr = 3e-4
    config.hidden_dims = (256, 256)
    config.discount = 0.99
    config.double = True
    config.dueling = True
    config.loss = "huber"
    config.min_target = None
    config.max_target = None

    config.target_period = None  # steps between target copies; None means 500, unless tau is set
    config.tau = None  # a number moves the target after every update instead

    config.init_epsilon = 1.0
    config.epsilon = None  # the final value; None means 0.05, or 0.4 with several environments
    config.epsilon_steps = 50_000
    config.epsilon_spread = 7.0
    return config
