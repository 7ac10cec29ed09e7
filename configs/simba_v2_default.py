"""SimbaV2 (Lee et al., 2025, arXiv:2502.15280), with its authors' settings for dm_control."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "simba_v2"

    config.hidden_dims = (128,)  # the actor's, with a width for each residual block
    config.actor_network = "simba_v2"
    config.critic_network = {"kind": "simba_v2", "hidden_dims": (512, 512)}
    config.num_critics = 1  # use 2 on tasks that terminate
    config.num_atoms = 101
    config.max_value = 5.0
    config.observation_normalizer = "running"
    config.reward_normalizer = "return_bound"

    # The rates decay over the paper's run, whatever max_steps is.
    config.actor_lr = {"kind": "linear", "start": 1e-4, "end": 5e-5, "steps": 500_000}
    config.critic_lr = {"kind": "linear", "start": 1e-4, "end": 5e-5, "steps": 500_000}
    config.temp_lr = {"kind": "linear", "start": 1e-4, "end": 5e-5, "steps": 500_000}
    config.discount = 0.99  # 1 - 5 / (agent steps per episode), clipped to [0.95, 0.995]
    config.tau = 0.005
    config.init_temperature = 0.01
    config.target_entropy = None  # minus half the number of action dimensions

    config.action_repeat = 2
    config.max_steps = 500_000  # a million simulator steps
    config.updates_per_step = 2
    config.start_training = 5000
    return config
