"""`dog_and_humanoid` at toy size, to try its commands in minutes. It is too short to learn."""

from ml_collections import ConfigDict

from jaxrl import grid, read_config, variants


def toy(algo: str) -> dict:
    """Returns the agent's config with networks of one narrow layer or block, for 2,000 steps."""
    config = read_config(f"{algo}_default", hidden_dims=(16,), batch_size=16, updates_per_step=1)
    if "critic_network" in config:
        config["critic_network"] |= {"hidden_dims": (32,)}
    simulator_steps = {"start_training": 500, "eval_interval": 1000, "max_steps": 2000}
    return config | {k: n // config.get("action_repeat", 1) for k, n in simulator_steps.items()}


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.method = variants(
        SAC=toy("sac"),
        BRO=toy("bro"),
        SimbaV2=toy("simba_v2"),
        XQC=toy("xqc"),
        FlashSAC=toy("flash_sac"),
    )
    config.env_name = grid("dog-stand", "humanoid-stand")
    config.eval_episodes = 1
    config.num_seeds = 2
    return config
