"""Compares six sample-efficient recipes on Pendulum, with networks small enough for two cores."""

from ml_collections import ConfigDict

from jaxrl import read_config, variants


def get_config() -> ConfigDict:
    def small(name: str, max_steps: int, changes: dict) -> dict:
        shared = {"batch_size": 64, "start_training": 500, "max_steps": max_steps}
        return read_config(f"{name}_default", **shared, **changes)

    narrow = {"hidden_dims": (64, 64)}
    config = ConfigDict()
    config.recipe = variants(
        sr_sac=small("sr_sac", 4000, narrow | {"interventions.reset.every_updates": 64_000}),
        redq=small("redq", 4000, narrow),
        droq=small("droq", 4000, narrow),
        crossq=small("crossq", 12_000, narrow | {"critic_network.hidden_dims": (128, 128)}),
        simba=small(
            "simba",
            12_000,
            {"hidden_dims": (32,), "critic_network.hidden_dims": (64,)},
        ),
        bro=small(
            "bro",
            4000,
            {"hidden_dims": (32,), "critic_network.hidden_dims": (64,), "num_quantiles": 20},
        ),
    )
    config.env_name = "Pendulum-v1"
    config.eval_interval = config.diagnostics_interval = 1000
    config.num_seeds = 3
    return config
