"""XQC (Palenicek et al., 2026, arXiv:2509.25174), with its authors' settings for dm_control."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "xqc"

    config.hidden_dims = (256, 256, 256, 256)  # the actor's
    config.actor_network = "xqc"
    config.critic_network = {"kind": "xqc", "hidden_dims": (512, 512, 512, 512)}
    config.num_atoms = 101
    config.max_value = 5.0
    config.reward_normalizer = "return_std"

    # The rates decay over the paper's run, whatever max_steps is. The authors' actor takes only
    # every third step of its schedule, so it gets a third of the way to the critics' last rate.
    config.critic_lr = {"kind": "linear", "start": 3e-4, "end": 3e-5, "steps": 500_000}
    config.actor_lr = {"kind": "linear", "start": 3e-4, "end": 2.1e-4, "steps": 500_000}
    config.temp_lr = {"kind": "linear", "start": 3e-4, "end": 2.1e-4, "steps": 500_000}
    config.policy_delay = 3
    config.discount = 0.99  # 1 - 5 / (agent steps per episode), clipped to [0.95, 0.995]
    config.tau = 0.005
    config.init_temperature = 0.01
    config.target_entropy = None  # minus half the number of action dimensions

    config.action_repeat = 2
    config.max_steps = 500_000  # a million simulator steps
    config.updates_per_step = 2
    config.start_training = 5000
    return config
