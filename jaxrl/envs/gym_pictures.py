"""Takes pictures of a Gymnasium environment, without a display."""

import functools
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from jaxrl.errors import UserError, describe

if TYPE_CHECKING:
    from jaxrl.envs.mujoco_camera import MujocoCamera

# pygame would look for a display and a sound card, print a greeting, and take over SIGTERM.
_HEADLESS_PYGAME = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}
_FROM_ABOVE: dict[str, Any] = {"azimuth": 90, "elevation": -45}  # Gymnasium's free camera


class GymPictures:
    """The pictures of an environment whose `render_mode` is "rgb_array".

    A MuJoCo environment is made to draw with a `MujocoCamera`, through its own `render`.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self._env, self._has_drawn = env, False
        for name, value in _HEADLESS_PYGAME.items():
            os.environ.setdefault(name, value)
        self._renderer = renderer = _mujoco_renderer_of(env)
        self._cameras: list[MujocoCamera] = []  # the environment's own comes first
        self._in_use = 0
        if renderer:
            self._add_camera(renderer.camera_id, renderer.height, renderer.width)
            renderer.render = functools.partial(self._render, renderer.render)

    def camera(self, size: int, which: int | str | None) -> Callable[[], np.ndarray]:
        """Returns a function that takes pictures. Only MuJoCo's have the `size` that is asked."""
        if not self._renderer:
            if which is not None:
                raise UserError("Only MuJoCo environments have cameras. Leave out --camera.")
            return self.take
        from jaxrl.envs.mujoco_camera import camera_number

        usual, model = self._renderer.camera_id, self._renderer.model
        self._add_camera(usual if which is None else camera_number(model, which), size, size)
        return functools.partial(self.take, len(self._cameras) - 1)

    def forget(self) -> None:
        """Must be called before each reset."""
        for camera in self._cameras:
            camera.forget()

    def take(self, camera: int = 0) -> np.ndarray:
        """Returns uint8 `(height, width, 3)`. Raises `UserError` if the first picture fails."""
        self._in_use = camera
        try:
            picture = np.asarray(self._env.render())
        except Exception as error:
            if self._has_drawn or isinstance(error, UserError):
                raise
            needs_pygame = "pygame" in str(error)
            cause = "it needs `pip install pygame-ce`." if needs_pygame else describe(error)
            raise UserError(f"The environment cannot render: {cause}") from error
        finally:
            self._in_use = 0
        if picture.dtype != np.uint8 or picture.ndim != 3 or picture.shape[2] not in (3, 4):
            raise UserError(
                "The environment's render must return uint8 (height, width, 3), but gave "
                f"{picture.dtype} of shape {picture.shape}."
            )
        self._has_drawn = True
        return picture[..., :3]

    def _render(self, own_render: Callable[[str | None], Any], render_mode: str | None) -> Any:
        if render_mode != "rgb_array":
            return own_render(render_mode)
        return self._cameras[self._in_use].picture(self._renderer.model, self._renderer.data)

    def _add_camera(self, number: int, height: int, width: int) -> None:
        import mujoco

        from jaxrl.envs.mujoco_camera import MujocoCamera

        model = self._renderer.model
        # Gymnasium aims a free camera at the first state that it draws. That would make an
        # episode's pictures depend on earlier episodes, so the model's own pose is used.
        at_rest = mujoco.MjData(model)
        mujoco.mj_kinematics(model, at_rest)
        placement = {"lookat": np.median(at_rest.geom_xpos, 0), "distance": model.stat.extent}
        placement |= self._renderer.default_cam_config or {}
        shown = getattr(self._renderer, "_vopt", None)
        self._cameras.append(MujocoCamera(number, height, width, _FROM_ABOVE | placement, shown))


def _mujoco_renderer_of(env: gymnasium.Env) -> Any:
    """Returns the environment's renderer if it is Gymnasium's own for MuJoCo, and else None."""
    renderer = getattr(getattr(env, "unwrapped", env), "mujoco_renderer", None)
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_rendering")
    return renderer if module and isinstance(renderer, module.MujocoRenderer) else None
