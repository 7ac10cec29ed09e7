"""A HyperZero that is small enough for two cores. `--config.algo` chooses another regressor."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "hyperzero"
    config.learning_rate = 1e-3
    config.embedding_dims = (16, 32)
    config.width = 64

    config.batch_size = 288
    config.max_steps = config.eval_interval = 6000
    config.eval_episodes = 1
    config.validation_interval = 100
    config.num_seeds = 4
    return config
