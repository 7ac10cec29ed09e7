"""SimBa (Lee et al., 2024, arXiv:2410.09754), with the paper's settings for dm_control."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "sac"
    config.algo_label = "simba"

    config.hidden_dims = (128,)  # the actor's, with a width for each residual block
    config.actor_network = {"kind": "simba", "standardize": True}
    config.critic_network = {"kind": "simba", "hidden_dims": (512, 512), "standardize": True}
    config.num_critics = 1  # use 2 on tasks that terminate

    config.actor_lr = config.critic_lr = config.temp_lr = 1e-4
    config.weight_decay = 0.01
    config.init_temperature = 0.01
    config.discount = 0.99  # 1 - 5 / (agent steps per episode), clipped to [0.95, 0.995]

    config.action_repeat = 2
    config.updates_per_step = 2
    config.start_training = 5000
    return config
