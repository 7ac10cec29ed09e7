"""The flags with which runs go on from another folder's checkpoints."""
# ruff: noqa: RUF009 (`flag` makes a dataclass field)

import dataclasses
from typing import Literal, get_args

from jaxrl.config.flag_types import Steps, flag
from jaxrl.config.source_flags import WITH_ENV

Part = Literal["networks", "optimizers", "buffer"]
PARTS: tuple[Part, ...] = get_args(Part)


@dataclasses.dataclass(frozen=True)
class BranchFlags:
    """The part of `Settings` that docs/branching.md describes."""

    branch_from: str | None = flag(
        None,
        "a result folder to go on from, in a new one. Whatever you do not give is as it was "
        "there; see docs/branching.md",
        only=WITH_ENV,
    )
    branch_step: Steps | None = flag(
        None, "the step of the checkpoints that --branch_from takes", fixed=True, only=WITH_ENV
    )
    branch_parts: tuple[Part, ...] = flag(
        PARTS,
        "what --branch_from takes: any of networks, optimizers and buffer. The others start afresh",
        fixed=True,
        only=WITH_ENV,
    )
    branch_pause: Steps | None = flag(
        None,
        "how many steps a branch collects before it updates again. By default none, or "
        "start_training if it leaves the buffer behind",
        fixed=True,
        only="online",
    )
    keep_steps: tuple[Steps, ...] = flag(
        (), "steps whose checkpoints are never deleted, as in 20000,50000, to branch from later"
    )
