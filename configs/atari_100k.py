"""BBF and SR-SPR on the 26 games of Atari-100k. It needs a cluster with GPUs.

Report it with --normalize human.
"""

from ml_collections import ConfigDict

from jaxrl import grid, read_config, variants

GAMES = (
    *("Alien", "Amidar", "Assault", "Asterix", "BankHeist", "BattleZone", "Boxing", "Breakout"),
    *("ChopperCommand", "CrazyClimber", "DemonAttack", "Freeway", "Frostbite", "Gopher", "Hero"),
    *("Jamesbond", "Kangaroo", "Krull", "KungFuMaster", "MsPacman", "Pong", "PrivateEye"),
    *("Qbert", "RoadRunner", "Seaquest", "UpNDown"),
)


def recipe(algo: str) -> dict:
    """Returns the agent's config without its game."""
    return {key: x for key, x in read_config(f"{algo}_default").items() if key != "env_name"}


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.method = variants(BBF=recipe("bbf"), SR_SPR=recipe("sr_spr"))
    config.env_name = grid(*(f"ALE/{game}-v5" for game in GAMES))
    config.num_seeds = 5
    return config
