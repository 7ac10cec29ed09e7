"""`jaxrl offline` and train_offline.py."""

from collections.abc import Sequence

from jaxrl.cli.train import parse, run


def main(arguments: Sequence[str]) -> int:
    return run(parse(arguments, "offline"))
