"""BRO (Bigger, Regularized, Optimistic).

With `updates_per_step` at 2, the paper keeps only the first of these resets.
"""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "bro"

    config.actor_lr = 3e-4
    config.critic_lr = 3e-4
    config.temp_lr = 3e-4
    config.weight_decay = 1e-4
    config.discount = 0.99
    config.tau = 0.005
    config.init_temperature = 1.0
    config.target_entropy = None  # minus half the number of action dimensions

    config.hidden_dims = (256,)  # a width for each residual block
    config.actor_network = "bro"
    config.critic_network = {"kind": "bro", "hidden_dims": (512, 512)}
    config.num_quantiles = 100

    config.std_scale = 0.75
    config.target_kl = 0.05
    config.init_optimism = 1.0
    config.init_kl_weight = 0.25
    config.adaptation_lr = 3e-5

    config.batch_size = 128
    config.updates_per_step = 10
    config.start_training = 2500
    thousands = (15, 50, 250, 500, 750, 1000, 1500, 2000)
    config.interventions = {"reset": {"at_steps": [1000 * n for n in thousands]}}
    return config
