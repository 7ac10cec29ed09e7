"""`jaxrl offline` and train_offline.py."""

from collections.abc import Sequence

from jaxrl.cli.train import carry_out, make_parser


def main(arguments: Sequence[str]) -> int:
    return carry_out(make_parser("offline").parse(arguments), "offline")
