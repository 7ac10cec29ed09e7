"""Adapts Gymnasium environments."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from jaxrl.envs.action_masks import mask_of
from jaxrl.envs.gym_pictures import GymPictures
from jaxrl.envs.old_gym import refuse_old_spaces
from jaxrl.envs.success import note_successes, success_metrics
from jaxrl.envs.trial import layers_of
from jaxrl.errors import UserError
from jaxrl.spaces import observation_dtypes, spec_of
from jaxrl.types import masks


def _action_space_of(env: Any) -> gymnasium.Space:
    """Returns the action space, with the bounds that a `ClipAction` hides."""
    changer = None
    for layer in layers_of(env):
        if (
            isinstance(layer, gymnasium.wrappers.ClipAction)
            and layer.action_space == env.action_space
        ):
            if changer:
                raise UserError(
                    f"ClipAction makes the actions unbounded, and {changer} changes them before "
                    "they are clipped. Remove ClipAction: jaxrl keeps actions within their bounds."
                )
            return _action_space_of(layer.env)
        if isinstance(layer, gymnasium.ActionWrapper):
            changer = type(layer).__name__
    return env.action_space


class GymAdapter:
    """The `Adapter` of a `gymnasium.Env`. If `masked`, observations include the action mask."""

    def __init__(self, env: gymnasium.Env, masked: bool = False) -> None:
        if isinstance(env, gymnasium.vector.VectorEnv) and env.num_envs > 1:
            raise UserError(
                f"The environment is a vector of {env.num_envs}. Give a single one, and let "
                "--num_seeds or --num_envs say how many to make."
            )
        refuse_old_spaces(env)
        self._env = env
        self._info: dict[str, Any] = {}
        self._successes: dict[str, float] = {}
        self._action_dtype = env.action_space.dtype
        self.spec = spec_of(env.observation_space, _action_space_of(env))
        self.dtypes = observation_dtypes(env.observation_space)
        if masked and self.spec.is_discrete:
            self.spec = masks.with_mask(self.spec)
        self.time_limit = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        renders = getattr(env, "render_mode", None) == "rgb_array"
        self._pictures = GymPictures(env) if renders else None

    def reset(self, seed: int) -> Any:
        self._successes = {}
        if self._pictures:
            self._pictures.forget()
        observation, info = self._env.reset(seed=seed)
        return self._with_mask(observation, info) if self.spec.has_action_mask else observation

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool]:
        if self.spec.action_parts:
            given = self.spec.to_action_space(np.asarray(action))
        else:
            given = int(action) if self.spec.is_discrete else np.asarray(action, self._action_dtype)
        observation, reward, terminated, truncated, info = self._env.step(given)
        self._info = info
        if "success" in info or "is_success" in info or "metrics" in info:  # or spare the call
            note_successes(self._successes, info)
        if self.spec.has_action_mask:
            observation = self._with_mask(observation, info)
        return observation, float(np.asarray(reward).item()), bool(terminated), bool(truncated)

    def metrics(self) -> dict[str, float]:
        """Returns the scalars in the last step's `info["metrics"]`, and success at any step."""
        own = self._info.get("metrics")
        given = dict(own) if isinstance(own, Mapping) else {}
        given |= success_metrics(self._successes, self._info)
        return {
            str(name): float(x)
            for name, x in given.items()
            if np.ndim(x) == 0 and not isinstance(x, str | None)
        }

    def render(self) -> tuple[np.ndarray, float]:
        if not self._pictures:
            raise ValueError("its render_mode is not 'rgb_array'")
        return self._pictures.take(), 1 / self._env.metadata.get("render_fps", 30)

    def camera(self, size: int, which: int | str | None) -> Callable[[], np.ndarray]:
        if not self._pictures:
            raise UserError(
                "--pixels needs uint8 images in the observations, or an environment that renders, "
                f"but this one's render_mode is {getattr(self._env, 'render_mode', None)!r}. Make "
                'it with render_mode="rgb_array", in its factory or through --env_kwargs.'
            )
        return self._pictures.camera(size, which)

    def close(self) -> None:
        self._env.close()

    def _with_mask(self, observation: Any, info: Any) -> Any:
        mask = mask_of(self._env, observation, info)
        return masks.joined(observation, mask, self.spec.action_dim)
