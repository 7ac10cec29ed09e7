"""`jaxrl export` writes one seed's policy into a file of its own."""

import dataclasses
from collections.abc import Sequence

from jaxrl.cli.flags import FlagParser
from jaxrl.config.commands import ExportSettings
from jaxrl.fields import checked
from jaxrl.system.console import show


def main(arguments: Sequence[str]) -> int:
    parser = FlagParser(
        "jaxrl export RESULTS [--seed SEED] [--out FILE]",
        "Write one seed's policy into a small file, which jaxrl.load_policy opens without the "
        "result folder.",
        dataclasses.fields(ExportSettings),
    )
    parser.add_argument("folder", metavar="RESULTS", help="a result folder")
    given = parser.parse(arguments)
    folder = given.pop("folder")
    settings = checked(ExportSettings, given, "flag")

    from jaxrl.policies.loading import export_policy, load_policy

    policy = load_policy(folder, settings.seed, settings.step, best=settings.best)
    seed = policy.description["seed"]
    path = export_policy(policy, settings.out or f"policy_{seed}.safetensors")
    show(f"Seed {seed} at step {policy.step:,} is in {path} ({path.stat().st_size:,} bytes).")
    return 0
