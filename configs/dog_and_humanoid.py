"""Five agents on dm_control's dog and humanoid, each as its paper has it. It needs a cluster."""

from ml_collections import ConfigDict

from jaxrl import grid, read_config, variants

TASKS = (
    *("dog-stand", "dog-walk", "dog-trot", "dog-run"),
    *("humanoid-stand", "humanoid-walk", "humanoid-run"),
)


def recipe(algo: str) -> dict:
    """Returns the agent's config, trained and evaluated at the simulator steps of all others."""
    config = read_config(f"{algo}_default")
    repeat = config.get("action_repeat", 1)
    return config | {"max_steps": 1_000_000 // repeat, "eval_interval": 50_000 // repeat}


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.method = variants(
        SAC=recipe("sac"),
        BRO=recipe("bro"),
        SimbaV2=recipe("simba_v2"),
        XQC=recipe("xqc"),
        FlashSAC=recipe("flash_sac"),
    )
    config.env_name = grid(*TASKS)
    config.num_seeds = 5
    return config
