"""Flow Q-Learning (Park et al., 2025, arXiv:2502.02538)."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "fql"
    config.normalize_observations = False

    config.learning_rate = 3e-4
    config.hidden_dims = (512, 512, 512, 512)
    config.discount = 0.99
    config.tau = 0.005

    config.alpha = 1.0  # the weight of cloning; the authors advise trying 0.03 to 10 for each task
    config.normalize_q = True  # their advice for new tasks; the paper has False
    config.target_reduction = "mean"
    config.flow_steps = 10
    config.eval_noise = 1.0  # 0 makes the evaluated policy a smooth function

    config.reward_scale = 1.0
    config.reward_bias = 0.0
    config.normalize_rewards = False  # True multiplies rewards by 1,000 / return_range
    config.return_range = None  # measured on the training episodes
    return config
