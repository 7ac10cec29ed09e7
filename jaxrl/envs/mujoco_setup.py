"""Keeps MuJoCo quiet, whichever library's environment uses it."""

import functools
import os


@functools.cache
def prepare_mujoco() -> None:
    """Sets MuJoCo's defaults and logging. Must run before an environment's module is imported."""
    os.environ.setdefault("MUJOCO_GL", "off")  # otherwise MuJoCo looks for a display

    import mujoco
    from absl import logging

    # MuJoCo's own handler writes a file into the working directory. dm_control's logs to absl.
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(logging.warning)
    # The stock cheetah models cause this warning each time that they are loaded.
    logging.get_absl_logger().addFilter(lambda x: "'settotalmass' is deprecated" not in str(x.msg))
