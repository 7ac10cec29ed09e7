"""Gives a process one headless OpenGL context, on a thread of its own.

A context belongs to one thread, so environments in any thread send their drawing to that one. A
process with a further thread is never forked, which a context would not survive.
"""

import functools
import importlib
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from jaxrl.envs.mujoco_setup import chosen_renderer, no_renderer
from jaxrl.errors import UserError

Result = TypeVar("Result")

_BACKENDS = {"egl": "egl", "osmesa": "osmesa", "cgl": "cgl", "glfw": "glfw", "glx": "glfw"}
# Succeeds if EGL can open one of its devices without a display. 0x313F is EGL_PLATFORM_DEVICE_EXT.
_EGL_TRIAL = """
from ctypes import CDLL, CFUNCTYPE, byref, c_int, c_void_p as pointer
egl = CDLL("libEGL.so.1")
egl.eglGetProcAddress.restype = pointer
def function(name, *types): return CFUNCTYPE(*types)(egl.eglGetProcAddress(name))
devices, count = (pointer * 64)(), c_int()
function(b"eglQueryDevicesEXT", c_int, c_int, pointer, pointer)(64, devices, byref(count))
display_of = function(b"eglGetPlatformDisplayEXT", pointer, c_int, pointer, pointer)
displays = (pointer(display_of(0x313F, x, None)) for x in devices[: count.value])
assert any(egl.eglInitialize(x, None, None) for x in displays)
"""


def on_render_thread(function: Callable[..., Result], *arguments: Any) -> Result:
    """Calls `function` where the context is current, and returns its result.

    Raises:
        UserError: If this machine cannot render.
    """

    def call() -> Result:
        _context()
        return function(*arguments)

    thread, owner = _thread()
    if owner != os.getpid():
        raise UserError(
            "This process was forked from one that had rendered, so it cannot render. Start it "
            'with multiprocessing\'s method "spawn".'
        )
    return thread.submit(call).result()


@functools.cache
def _thread() -> tuple[ThreadPoolExecutor, int]:
    return ThreadPoolExecutor(1, "render"), os.getpid()


@functools.cache
def _context() -> Any:
    # Mesa would start a thread for each core in each simulator worker. The pictures are the same.
    os.environ.setdefault("LP_NUM_THREADS", "0")
    chosen = chosen_renderer()
    if chosen and chosen not in _BACKENDS:
        raise UserError(
            f"MuJoCo cannot render, because MUJOCO_GL is {chosen}. Unset it, or set "
            "MUJOCO_GL=osmesa or MUJOCO_GL=egl."
        )
    backend = _BACKENDS[chosen] if chosen else best_backend()
    platform = os.environ.get("PYOPENGL_PLATFORM")
    try:
        context = importlib.import_module(f"mujoco.{backend}").GLContext(1, 1)
        context.make_current()
    except Exception as error:
        raise no_renderer(error) from error
    finally:
        if platform is None:  # or a job that is sent to another machine would inherit the choice
            os.environ.pop("PYOPENGL_PLATFORM", None)
    return context


def best_backend() -> str:
    """Prefers EGL, which takes the GPU if there is one. On a CPU, OSMesa is no faster."""
    if sys.platform != "linux":
        return "cgl" if sys.platform == "darwin" else "glfw"
    if (platform := os.environ.get("PYOPENGL_PLATFORM")) in ("egl", "osmesa"):
        return platform  # MuJoCo refuses the other one
    # In another process, since MuJoCo cannot use OSMesa once EGL's library has been loaded.
    trial = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _EGL_TRIAL], capture_output=True, check=False
    )
    return "osmesa" if trial.returncode else "egl"
