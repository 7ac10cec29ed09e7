"""One trunk of a small SAC, and four branches that leave it half-way. It takes minutes."""

from ml_collections import ConfigDict

from jaxrl import variants


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.branch_step = 2000
    config.branches = variants(
        reset={"interventions": {"reset": {"at_steps": [2000]}}},
        shrink_perturb={"interventions": {"shrink_perturb": {"at_steps": [2000]}}},
        empty_buffer={"branch_parts": ("networks", "optimizers")},
        ratio_4={"updates_per_step": 4},
    )

    config.algo = "sac"
    config.env_name = "cartpole-balance"
    config.hidden_dims = (32, 32)
    config.actor_lr = config.critic_lr = config.temp_lr = 1e-3
    config.init_temperature = 0.2
    config.batch_size = 64
    config.action_repeat = 8
    config.start_training = 500
    config.max_steps = 4000
    config.eval_interval = config.diagnostics_interval = 500
    config.eval_episodes = 2
    config.num_seeds = 3
    return config
