"""The flags with which one agent meets several tasks in turn."""
# ruff: noqa: RUF009 (`flag` makes a dataclass field)

import dataclasses

from jaxrl.config.flag_types import Steps, flag
from jaxrl.fields import Count, Kwargs


@dataclasses.dataclass(frozen=True)
class SequenceFlags:
    """The part of `Settings` that docs/sequences.md describes.

    Once a config is loaded, each of `tasks` is a dict with a name, an env_name and env_kwargs.
    """

    tasks: tuple[Kwargs, ...] | None = flag(
        None,
        "the tasks to meet in turn: environments, as in walker-stand,walker-walk, or arguments of "
        "--env_name, as in g=10,g=4; see docs/sequences.md",
        fixed=True,
        only="online",
    )
    steps_per_task: Count | None = flag(
        None,
        "how long each of --tasks is trained. max_steps follows from it",
        fixed=True,
        only="online",
    )
    switch_clears: tuple[str, ...] = flag(
        ("buffer", "optimizer"),
        "what a switch of task clears: any of buffer, optimizer, temperature and normalizers, or "
        "none",
        fixed=True,
        only="online",
    )
    switch_warm_up: Steps | None = flag(
        None,
        "the step of each later task at which updates resume, if a switch clears the buffer. "
        "Actions before it are random. By default, start_training",
        fixed=True,
        only="online",
    )
