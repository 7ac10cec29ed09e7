"""FlashSAC (Kim et al., 2026, arXiv:2604.04539), with its authors' settings for dm_control."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "flash_sac"

    config.hidden_dims = (128, 128)  # the actor's, with a width for each residual block
    config.actor_network = "flash"
    config.critic_network = {"kind": "flash", "hidden_dims": (256, 256)}
    config.num_atoms = 101
    config.max_value = 5.0
    config.reward_normalizer = "return_bound"

    # The rates decay over the paper's run, whatever max_steps is. The authors' actor takes only
    # every second step of its schedule, so it gets half of the way, to 2.25e-4.
    config.critic_lr = {"kind": "cosine", "start": 3e-4, "end": 1.5e-4, "steps": 1_000_000}
    config.actor_lr = {"kind": "cosine", "start": 3e-4, "end": 1.5e-4, "steps": 2_000_000}
    config.temp_lr = {"kind": "cosine", "start": 3e-4, "end": 1.5e-4, "steps": 2_000_000}
    config.policy_delay = 2
    config.discount = 0.99
    config.tau = 0.01
    config.init_temperature = 0.01
    config.target_entropy = None  # that of a Gaussian with target_std
    config.target_std = 0.15

    config.longest_hold = 16  # steps for which exploration may keep its noise
    config.hold_exponent = 2.0

    config.batch_size = 512
    config.start_training = 10_000
    return config
