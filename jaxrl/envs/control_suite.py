"""Loads and adapts dm_control tasks, which are named `domain-task`."""

import functools
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl.envs.mujoco_setup import import_with_renderer, prepare_mujoco
from jaxrl.errors import UserError
from jaxrl.types import ObservationPart, Spec

if TYPE_CHECKING:
    from jaxrl.envs.mujoco_camera import MujocoCamera

# The suite's two LQR tasks have neither action bounds nor a time limit; they get the usual ones.
LQR_ACTION_BOUND, LQR_SECONDS = 1.0, 30.0
VIDEO_SIZE = 240, 320


def _suite() -> ModuleType:
    prepare_mujoco()
    return import_with_renderer("dm_control.suite")


def task_names() -> list[str]:
    return [f"{domain}-{task}" for domain, task in _suite().ALL_TASKS]


def model_of(domain: str) -> tuple[bytes, dict[str, bytes]]:
    """Returns the XML of a domain's model, and the files that the XML includes."""
    text, assets = getattr(_suite(), domain).get_model_and_assets()
    return text, assets


def load(name: str, **task_kwargs: Any) -> Any:
    """Returns the suite's environment called `name`, such as `cheetah-run`."""
    domain, task = name.split("-")
    # LQR draws its model when it is loaded; every run and evaluation must get the same one.
    task_kwargs = {"random": 0, **task_kwargs}
    if domain == "lqr":
        task_kwargs.setdefault("time_limit", LQR_SECONDS)
    env = _suite().load(domain, task, task_kwargs=task_kwargs)
    if domain == "lqr":
        env.physics.model.actuator_ctrllimited[:] = True
        env.physics.model.actuator_ctrlrange[:] = -LQR_ACTION_BOUND, LQR_ACTION_BOUND
    if name == "quadruped-escape":
        # This task sends each episode's terrain to dm_control's renderer, which is not used.
        env.physics.__class__ = type("Physics", (type(env.physics),), {"contexts": None})
    return env


def _generators(env: Any) -> list[np.random.RandomState]:
    """Returns the generator of a suite task, that of a composer environment, or both."""
    found = getattr(getattr(env, "task", None), "random", None), getattr(env, "random_state", None)
    return [x for x in found if x is not None and hasattr(x, "seed")]


class ControlAdapter:
    """The `Adapter` of a dm_control environment, from `rl.control` or from `composer`."""

    def __init__(self, env: Any) -> None:
        if not _generators(env):
            raise UserError(
                "Episodes of a dm_control environment are seeded through env.task.random or "
                f"env.random_state, which this {type(env).__name__} lacks. Wrap it as a "
                "gymnasium.Env with reset(seed=...)."
            )
        self._env = env
        self._cameras: list[MujocoCamera] = []
        observations, actions = env.observation_spec(), env.action_spec()
        if isinstance(observations, Mapping):
            parts = tuple(ObservationPart((key,), x.shape) for key, x in observations.items())
        else:
            parts = (ObservationPart((), observations.shape),)
        arrays = observations.values() if isinstance(observations, Mapping) else [observations]
        self.dtypes = tuple(np.dtype(x.dtype) for x in arrays)
        low = np.broadcast_to(getattr(actions, "minimum", -np.inf), actions.shape)
        self.spec = Spec.create(parts, low, getattr(actions, "maximum", np.inf))
        steps = getattr(env, "_step_limit", math.inf)
        self.time_limit = math.ceil(steps) if math.isfinite(steps) else None

    def reset(self, seed: int) -> Any:
        for number, generator in enumerate(_generators(self._env)):
            generator.seed([seed, number] if number else seed)
        for camera in self._cameras:
            camera.forget()
        return self._env.reset().observation

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool]:
        result = self._env.step(action)
        ended = result.last()
        terminated = ended and bool(result.discount == 0)
        return result.observation, float(result.reward), terminated, ended and not terminated

    def metrics(self) -> dict[str, float]:
        return {}

    def render(self) -> tuple[np.ndarray, float]:
        return self._film(), self._env.control_timestep()

    def camera(self, size: int, which: int | str | None) -> Callable[[], np.ndarray]:
        if which is None and self._env.physics.model.name == "quadruped":
            which = 2  # as in DrQ and Dreamer; the first sees the whole arena from afar
        return self._camera(which, size, size)

    def close(self) -> None:
        self._env.close()

    @functools.cached_property
    def _film(self) -> Callable[[], np.ndarray]:
        return self._camera(None, *VIDEO_SIZE)

    def _camera(self, which: int | str | None, height: int, width: int) -> Callable[[], np.ndarray]:
        import mujoco

        from jaxrl.envs.mujoco_camera import FREE_CAMERA, MujocoCamera, camera_number

        env, model = self._env, self._env.physics.model.ptr
        usual = 0 if model.ncam else FREE_CAMERA
        number = usual if which is None else camera_number(model, which)
        hidden = {mujoco.mjtVisFlag.mjVIS_RANGEFINDER: False}  # as dm_control has it
        camera = MujocoCamera(number, height, width, shown=hidden)
        self._cameras.append(camera)
        return lambda: camera.picture(env.physics.model.ptr, env.physics.data.ptr)
