"""Replay ratio × resets on 15 dm_control tasks. It needs a cluster."""

from ml_collections import ConfigDict

from jaxrl import grid, variants

TASKS = (
    *("acrobot-swingup", "cheetah-run", "finger-turn_hard", "fish-swim", "hopper-hop"),
    *("hopper-stand", "humanoid-run", "humanoid-stand", "humanoid-walk", "pendulum-swingup"),
    *("quadruped-run", "quadruped-walk", "reacher-hard", "swimmer-swimmer6", "walker-run"),
)


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.algo = "sac"
    config.env_name = grid(*TASKS)
    # reset_interval counts updates, so it grows with the ratio: a reset about every 200,000 steps.
    config.ratio = variants(
        **{f"ratio {n}": {"updates_per_step": n, "reset_interval": n * 200_000} for n in (1, 8, 32)}
    )
    config.resets = grid(False, True)

    config.max_steps = 1_000_000
    config.num_seeds = 5
    return config
