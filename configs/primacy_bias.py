"""The primacy bias (Nikishin et al., 2022) on Pendulum, with a small SAC. It suits two cores.

A primed agent makes 50,000 updates on its first 100 transitions, and then trains as usual.
"""

from ml_collections import ConfigDict

from jaxrl import variants


def get_config() -> ConfigDict:
    primed = {"priming_updates": 50_000}
    config = ConfigDict()
    config.algo = "sac"
    config.method = variants(
        **{
            "control": {},
            "primed": primed,
            "primed, then reset": primed | {"interventions": {"reset": {"at_steps": [4000]}}},
        }
    )
    config.env_name = "Pendulum-v1"
    config.hidden_dims = (64, 64)
    config.actor_lr = config.critic_lr = config.temp_lr = 1e-3
    config.batch_size = 64
    config.start_training = 100
    config.max_steps = 16_000
    config.eval_interval = config.diagnostics_interval = 1000
    config.eval_episodes = 5
    config.num_seeds = 8
    return config
