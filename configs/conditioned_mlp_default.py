"""HyperZero's baseline: one MLP that has an embedding of the task parameters as an input."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "conditioned_mlp"
    config.learning_rate = 1e-4
    config.embedding_dims = (64, 128, 256)
    config.width = 256
    config.value_weight = 0.01
    config.td_weight = 0.01

    config.batch_size = 512
    config.max_steps = 100_000
    return config
