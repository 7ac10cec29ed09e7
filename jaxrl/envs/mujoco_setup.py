"""Keeps MuJoCo quiet, and explains a missing renderer, whichever library's environment uses it."""

import functools
import importlib
import os
import shutil
from typing import Any

from jaxrl.errors import UserError, describe

# One of MuJoCo's words for "no renderer". Pictures are still taken with it, but not with "off".
NOT_CHOSEN = "disabled"
_INSTALL_COMMANDS = {
    "apt-get": "sudo apt-get install libosmesa6",
    "dnf": "sudo dnf install mesa-libOSMesa",
}


@functools.cache
def prepare_mujoco() -> None:
    """Sets MuJoCo's defaults and logging. Must run before an environment's module is imported."""
    os.environ.setdefault("MUJOCO_GL", NOT_CHOSEN)  # otherwise MuJoCo looks for a display

    from absl import logging

    mujoco = import_with_renderer("mujoco")

    # MuJoCo's own handler writes a file into the working directory. dm_control's logs to absl.
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(logging.warning)
    # The stock cheetah models cause this warning each time that they are loaded.
    logging.get_absl_logger().addFilter(lambda x: "'settotalmass' is deprecated" not in str(x.msg))


def chosen_renderer() -> str | None:
    """Returns the user's own MUJOCO_GL, if there is one."""
    chosen = os.environ.get("MUJOCO_GL", "").lower().strip()
    return None if chosen in ("", NOT_CHOSEN) else chosen


def import_with_renderer(module: str) -> Any:
    """Imports a module that fails to load if the renderer that MUJOCO_GL names is missing."""
    try:
        return importlib.import_module(module)
    except Exception as error:
        if chosen_renderer():
            raise no_renderer(error) from error
        raise


def no_renderer(error: Exception) -> UserError:
    """Returns the error that gives the command which installs a renderer."""
    commands = (command for tool, command in _INSTALL_COMMANDS.items() if shutil.which(tool))
    remedy = "Run"
    if chosen := chosen_renderer():
        remedy = f"MUJOCO_GL is {chosen}. Unset it, and if that is not enough, run"
    return UserError(
        f"MuJoCo found no renderer ({describe(error).splitlines()[0][:80]}). "
        f"{remedy} `{next(commands, _INSTALL_COMMANDS['apt-get'])}`."
    )
