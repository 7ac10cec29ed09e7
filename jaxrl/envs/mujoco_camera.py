"""Takes pictures of a MuJoCo simulation, for dm_control and for Gymnasium alike.

The pictures are those of the libraries' own renderers. But those are chosen on import, and open a
context for each environment. Gymnasium's even draws into that of whichever environment came last.
"""

import functools
import hashlib
import weakref
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from jaxrl.envs.opengl import on_render_thread
from jaxrl.errors import UserError

FREE_CAMERA = -1
# The arrays of a model that MuJoCo copies into OpenGL. All else is read anew for each picture.
_ASSETS = ("tex_", "mesh_", "hfield_", "skin_", "mat_tex", "geom_type", "geom_matid")


def camera_number(model: mujoco.MjModel, camera: int | str) -> int:
    """Returns the number of a model's camera. Raises `UserError` if it has no such camera."""
    names = [model.camera(number).name for number in range(model.ncam)]
    if isinstance(camera, str) and camera in names:
        return names.index(camera)
    if isinstance(camera, int) and FREE_CAMERA <= camera < model.ncam:
        return camera
    known = [f"{number} ({name})" if name else str(number) for number, name in enumerate(names)]
    known.append(f"{FREE_CAMERA} (a free camera)")
    raise UserError(f"The environment has no camera {camera}. Give --camera {', '.join(known)}.")


class MujocoCamera:
    """One view of a simulation.

    Args:
        number: The number of one of the model's cameras, or `FREE_CAMERA`.
        height: The height of a picture, in pixels.
        width: The width of a picture, in pixels.
        placement: Attributes of an `MjvCamera`, which place a free camera.
        shown: The `mjtVisFlag`s to set or clear.
    """

    def __init__(
        self,
        number: int,
        height: int,
        width: int,
        placement: Mapping[str, Any] | None = None,
        shown: Mapping[int, bool] | None = None,
    ) -> None:
        self._number, self._size, self._placement = number, (height, width), placement or {}
        self._options = mujoco.MjvOption()
        for flag, value in (shown or {}).items():
            self._options.flags[flag] = value
        self._canvas: _Canvas | None = None

    def forget(self) -> None:
        """Makes the next picture read the model anew. A reset may change its terrain, or all."""
        self._canvas = None

    def picture(self, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
        """Returns what the camera sees, as uint8 `(height, width, 3)`."""
        return on_render_thread(self._draw, model, data)

    def _draw(self, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
        if self._canvas is None:
            self._canvas = _canvas_for(model, *self._size)
            self._scene = mujoco.MjvScene(model, 1000 + model.ngeom + model.nsite + model.nwrap)
        view = mujoco.MjvCamera()
        if self._number == FREE_CAMERA:
            mujoco.mjv_defaultFreeCamera(model, view)
            for name, value in self._placement.items():
                setattr(view, name, value)
        else:
            view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, self._number
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, data, self._options, None, view, everything, self._scene)
        return self._canvas.draw(self._scene)


class _Canvas:
    """A model's textures and meshes in OpenGL, with a buffer. It takes tens of megabytes."""

    def __init__(self, model: mujoco.MjModel, height: int, width: int) -> None:
        while _unused:
            _unused.pop().free()
        limits = model.vis.global_
        before = limits.offheight, limits.offwidth
        limits.offheight, limits.offwidth = height, width
        try:
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        except mujoco.FatalError as error:
            raise UserError(
                f"MuJoCo cannot render {width}x{height} pixels here ({error}). Try a smaller "
                "--image_size, or set MUJOCO_GL to osmesa or to egl."
            ) from error
        finally:
            limits.offheight, limits.offwidth = before
        self._area = mujoco.MjrRect(0, 0, width, height)
        weakref.finalize(self, _unused.append, self._context)

    def draw(self, scene: mujoco.MjvScene) -> np.ndarray:
        upside_down = np.empty((self._area.height, self._area.width, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        mujoco.mjr_render(self._area, scene, self._context)
        mujoco.mjr_readPixels(upside_down, None, self._area, self._context)
        return upside_down[::-1].copy()


_unused: list[mujoco.MjrContext] = []  # only the render thread may free them
_canvases: weakref.WeakValueDictionary[bytes, _Canvas] = weakref.WeakValueDictionary()
_latest: list[_Canvas] = []  # outlives its cameras, so that the next episode finds it


def _canvas_for(model: mujoco.MjModel, height: int, width: int) -> _Canvas:
    """Returns the canvas that all models with the same assets share."""
    planes = model.geom_size[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE]
    digest = hashlib.sha1(f"{height} {width} {model.stat.extent} {model.vis}".encode())
    for array in (planes, *(getattr(model, name) for name in _asset_names())):
        digest.update(np.ascontiguousarray(array).data)
    key = digest.digest()
    canvas = _canvases[key] = _canvases.get(key) or _Canvas(model, height, width)
    _latest[:] = [canvas]
    return canvas


@functools.cache
def _asset_names() -> list[str]:
    return [name for name in dir(mujoco.MjModel) if name.startswith(_ASSETS)]
