"""CQL for a small, narrow dataset, such as one expert's episodes. Chosen on Pendulum."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "cql"
    config.algo_label = "cql_narrow"
    config.hidden_dims = (64, 64)
    config.actor_lr = config.critic_lr = 1e-3
    config.num_samples = 3
    config.bc_warmup_steps = 4000  # the policy starts near the data
    config.max_backup = True  # targets pass over the samples that the penalty has pushed down
    config.tune_temperature = False  # tuning would keep the policy wider than the data
    config.max_steps = 20_000
    return config
