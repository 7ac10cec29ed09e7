"""NeoRL's simulators (Qin et al., 2022), run from the user's checkout of polixir/NeoRL.

An environment variable names the checkout, and no setting does. So a result folder holds no path
that could go stale, and cannot choose which code is run when it is opened.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl.errors import UserError, unknown_name
from jaxrl.system.files import user_path

PREFIX = "neorl/"
NAMES = ("neorl/ib", "neorl/citylearn", "neorl/finance")
VARIABLE = "NEORL_CHECKOUT"


def find(name: str) -> Callable[..., Any]:
    """Returns the factory of one of `NAMES`. It carries the checkout's path to other processes."""
    from jaxrl.envs.neorl.simulators import SIMULATORS

    if name not in NAMES:
        raise unknown_name("environment", name, NAMES)
    return functools.partial(SIMULATORS[name], _folder_of(name))


def source_of(name: str) -> bytes:
    """Returns all the code of one of `NAMES`, by which a changed checkout is noticed."""
    return b"".join(path.read_bytes() for path in sorted(_folder_of(name).rglob("*.py")))


def _folder_of(name: str) -> Path:
    remedy = f"Clone https://github.com/polixir/NeoRL, and set {VARIABLE} to the clone's folder."
    if not os.environ.get(VARIABLE):
        raise UserError(f"{name} runs NeoRL's own code, but {VARIABLE} is not set. {remedy}")
    checkout = user_path(os.environ[VARIABLE])
    within = Path("neorl", "neorl_envs", name.removeprefix(PREFIX))
    if not (checkout / within / "__init__.py").is_file():
        raise UserError(f"{VARIABLE} is {checkout}, which has no package {within}. {remedy}")
    return checkout / within
