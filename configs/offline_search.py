"""The search spaces of Kurenkov and Kolesnikov (2022, arXiv:2110.04156), from tinkoff-ai/eop.

CRR's grid is NeoRL's. Give --dataset and --env_name; --config.method=cql keeps one of the searches.
The paper also crosses them with `n_trajectories = grid(99, 999, 9999)`.
"""

from ml_collections import ConfigDict

from jaxrl import choice, grid, uniform, variants


def get_config() -> ConfigDict:
    actor_critic = {
        "max_steps": 300_000,
        "batch_size": choice(256, 512),
        "discount": uniform(0.9, 1.0),
        "actor_lr": choice(3e-5, 1e-4, 3e-4, 1e-3),
        "critic_lr": choice(1e-4, 3e-4, 1e-3),
        "tau": choice(0.005, 0.01),
    }
    # The paper's threshold is compared with weight × gap and jaxrl's with the gap, so divide it.
    penalties = [
        {"conservative_weight": weight, "lagrange_threshold": limit / weight if limit else None}
        for weight in (5, 10)
        for limit in (None, 2, 5, 10)
    ]
    config = ConfigDict()
    config.method = variants(
        td3_bc={"algo": "td3_bc", **actor_critic, "alpha": choice(1, 2, 2.5, 3, 4)},
        cql={
            "algo": "cql",
            **actor_critic,
            "penalty": choice(*penalties),
            "variant": choice("entropy", "kl"),
            "max_backup": choice(False, True),
            "tune_temperature": choice(False, True),
            "backup_entropy": True,
            "normalize_observations": False,
        },
        crr={
            "algo": "crr",
            "max_steps": 300_000,
            "baseline": grid("mean", "max"),
            "weighting": grid("exponential", "binary"),
        },
        bc={
            "algo": "bc",
            "max_steps": 200_000,
            "batch_size": choice(256, 512),
            "loss": "mixture",
            "num_modes": choice(1, 5, 10, 100),
            "actor_lr": choice(1e-4, 3e-4, 1e-3),
        },
    )
    config.draws = 10

    config.validation_fraction = 0.1  # for ranking the draws offline
    config.eval_interval = 10_000
    config.num_seeds = 3
    return config
