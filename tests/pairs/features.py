"""The features that must work in pairs, the pairs that are refused, and what covers the others.

To add a feature, give it a line in `FEATURES` and a sign in signs.py. test_table.py then lists the
pairs that need a place in `COMBINATIONS` or in `REFUSED`.
"""

import numpy as np

from tests.pairs import toys

TOYS = toys.__name__
SWITCH_STEP, BRANCH_STEP, LAST_STEP = 60, 80, 120
DATASET = object()  # stands for the path of a dataset that fits the environment

BASE = {
    "algo": "sac",
    "env_name": f"{TOYS}:Point",
    "max_episode_steps": 12,
    "seeds": (0, 1),
    "max_steps": LAST_STEP,
    "batch_size": toys.BATCH_SIZE,
    "interventions": {"witness": {"kind": f"{TOYS}:Witness", "layers": "critic"}},
    "keep_steps": (BRANCH_STEP,),
    "log_interval": 10,
    "eval_interval": 60,
    "eval_episodes": 2,
    "diagnostics_interval": 0,
    "vmap_width": 2,
    "background_eval": False,
}
ONLINE = {"start_training": 10, "replay_buffer_size": 100, "overlap": False}  # the ring wraps

_ENCODER = {"channels": (4,), "kernel_size": 3, "strides": 2}
_LOOKING_AHEAD = {
    "env_kwargs": {"discrete": True},
    **{"hidden_dim": 8, "num_atoms": 11, "random_shift": 1, "epsilon_delay": 0},
    **{"horizon": 2, "max_horizon": 2, "prediction_steps": 2},
}
# A run has one of these, or else SAC.
AGENTS = {
    "xqc": {"num_atoms": 11},
    "simba_v2": {"num_atoms": 11},
    "flash_sac": {"num_atoms": 11},
    "sr_spr": {**_LOOKING_AHEAD, "encoder": _ENCODER},
    "bbf": {**_LOOKING_AHEAD, "encoder": {"kind": "impala", "channels": (4,), "blocks": 1}},
    "rlpd": {"num_critics": 3, "policy_delay": 2},
    "drq": {"encoder": _ENCODER, "latent_dim": 4, "random_shift": 1},
}
# The agents of a family count as one feature, and share its pairs among them.
FAMILIES = {
    **dict.fromkeys(("xqc", "simba_v2", "flash_sac"), "normalized_agents"),
    **dict.fromkeys(("sr_spr", "bbf"), "looking_ahead"),
}
SEEING_AGENTS = {"sr_spr", "bbf", "drq"}
_NETWORKS = {"xqc": "xqc", "simba_v2": "simba_v2", "flash_sac": "flash"}

_WHEN_LOSSES_LAST = {"metric": "critic_loss", "above": 0, "patience": 2, "at_most": 1}
# What each adds to the config. The entries of `interventions` are merged.
FEATURES = {
    "pixels": {
        **{"env_name": f"{TOYS}:Snow", "pixels": True, "frame_stack": 2},
        "observation_normalizer": None,  # which SimbaV2 has by default
    },
    "jax_env": {"env_name": f"{TOYS}:jax_point", "env_kwargs": None},
    "offline": {"dataset": DATASET},
    "sequence": {"tasks": "length=7,length=9", "steps_per_task": SWITCH_STEP},
    "schedule": {
        "critic_lr": {"kind": "linear", "start": 1e-3, "end": 0, "steps": 200, "restart": True}
    },
    "resets": {"interventions": {"reset": {"every_steps": 40}}},
    "trigger": {
        "interventions": {"shrink_perturb": {"every_steps": 35, "when": _WHEN_LOSSES_LAST}}
    },
    "normalize_and_project": {"interventions": {"normalize_and_project": {}}},
    "injection": {"interventions": {"injection": {"layers": "critic", "every_steps": 50}}},
    "observation_normalizer": {"observation_normalizer": "running"},
    "reward_normalizer": {"reward_normalizer": "return_std"},
    "n_step": {"n_step": 3},
    "priorities": {"prioritized": True},
    "age_weights": {"age_horizon": 4, "age_floor": 1e-6},
    "hindsight": {"hindsight": "future", "goal_ends_episode": False},
    "prefill": {"prefill": DATASET, "prefill_share": 0.5},
    "callbacks": {"callbacks": {"stop": {"kind": f"{TOYS}:StopSeedOne", "rows": 11}}},
    "overlap": {"overlap": True},
    "background_eval": {"background_eval": True},
    "bfloat16": {"precision": "bfloat16"},
    # These are mostly things that test_combinations.py does with a config.
    "mixed_stack": {"vmap_width": 4},
    "branch": {},
    "dry_run": {},
    "divergence": {},
    "export": {},
}

# For each refused pair, the words by which the message must name its two features.
REFUSED = {
    ("pixels", "jax_env"): ("--pixels", "JAX"),
    ("pixels", "hindsight"): ("--pixels", "--hindsight"),
    ("pixels", "observation_normalizer"): ("--pixels", "observation_normalizer"),
    ("offline", "sequence"): ("--dataset", "tasks"),
    ("offline", "priorities"): ("--dataset", "prioritized"),
    ("offline", "age_weights"): ("--dataset", "age_horizon"),
    ("offline", "prefill"): ("--dataset", "prefill"),
    ("offline", "overlap"): ("--dataset", "overlap"),
    ("priorities", "age_weights"): ("prioritized", "age_horizon"),
    **{
        (agent, feature): (agent, word)
        for agent in ("sr_spr", "bbf")
        for feature, word in [
            ("n_step", "--n_step"),
            ("jax_env", "JAX"),
            ("hindsight", "--hindsight"),
            ("observation_normalizer", "observation_normalizer"),
        ]
    },
}

QUICK = ["pixels branch n_step", "schedule sequence", "mixed_stack resets"]

# Groups of features that are refused with no other.
_A = "schedule resets injection branch divergence"
_B = "mixed_stack trigger normalize_and_project callbacks bfloat16"
_C = "reward_normalizer background_eval dry_run export"
_GOALS = "hindsight observation_normalizer"
_REMODELLED = "normalize_and_project injection"
# Priorities, age weights and offline training exclude each other, so each group needs three lines.
COMBINATIONS = {
    "most_on_vectors": f"rlpd {_GOALS} sequence priorities prefill overlap {_A} {_B} {_C} n_step",
    "xqc_on_pixels": f"xqc pixels sequence priorities prefill overlap {_A}",
    "simba_v2_in_jax": f"simba_v2 jax_env {_GOALS} sequence priorities prefill {_C} n_step",
    "flash_sac_by_age": f"flash_sac jax_env {_GOALS} age_weights overlap {_A} {_C} n_step",
    "flash_sac_offline": f"flash_sac offline jax_env {_GOALS} {_B} n_step",
    "sr_spr_by_age": f"sr_spr pixels sequence age_weights prefill overlap {_B}",
    "bbf_offline": f"bbf pixels offline {_A} {_C}",
    "bbf_by_priority": f"bbf pixels priorities {_REMODELLED}",
    # These two interventions rewire networks, and each agent's are wired differently.
    "simba_v2_remodelled": f"simba_v2 {_REMODELLED}",
    "drq_remodelled": f"drq pixels {_REMODELLED}",
    "xqc_remodelled": f"xqc {_REMODELLED}",
    "sr_spr_remodelled": f"sr_spr pixels {_REMODELLED}",
}


def config_of(names, folder):
    """Returns a tiny config with the named features and agent. Any dataset goes into `folder`."""
    (algo,) = AGENTS.keys() & names or {"sac"}
    names = {*names, "pixels"} if algo in SEEING_AGENTS else names
    config = BASE | ({} if "offline" in names else ONLINE) | {"algo": algo} | AGENTS.get(algo, {})
    if "hidden_dim" not in config:
        network = {"kind": _NETWORKS.get(algo, "mlp"), "hidden_dims": (8,)}
        if "pixels" in names and algo not in SEEING_AGENTS:
            network["encoder"] = _ENCODER | {"features": 4}
        config |= {"actor_network": network, "critic_network": network}
    for changes in (x for name, x in FEATURES.items() if name in names):
        interventions = config["interventions"] | changes.get("interventions", {})
        config |= changes | {"interventions": interventions}
    for key in [key for key, x in config.items() if x is DATASET]:
        env = toys.Snow(**config.get("env_kwargs", {})) if "pixels" in names else toys.Point()
        config[key] = str(folder / "dataset.npz")
        np.savez(config[key], **toys.random_episodes(env))
    return config
