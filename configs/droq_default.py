"""DroQ (Hiraoka et al., 2022, arXiv:2110.02034): two critics with dropout and LayerNorm."""

from ml_collections import ConfigDict

from jaxrl.config.changed_defaults import NewDefault


def get_config() -> ConfigDict:
    config = ConfigDict(type_safe=False)  # or plain text could not replace a NewDefault
    config.algo = "sac"
    config.algo_label = "droq"
    config.critic_network = {"kind": "mlp", "dropout": 0.01, "norm": "layer"}
    config.value_reduction = NewDefault(
        "mean", before="min", edition=2, reason="The authors' actor climbs the critics' mean."
    )
    config.updates_per_step = config.policy_delay = 20  # change both together
    return config
