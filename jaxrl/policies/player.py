"""Runs a policy that learned from images on one camera frame at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl.envs.atari import area_resized
from jaxrl.envs.frame_stack import FrameStack
from jaxrl.errors import UserError
from jaxrl.policies.observations import name_of, part_of
from jaxrl.types import Spec


class Player:
    """A policy that resizes, greys and stacks the latest frames, as they were in training.

    Get one from `Policy.player`. It follows one episode at a time, and needs no simulator.

    Args:
        policy: A function from stored observations to actions.
        spec: The policy's spec, which has `frames`.
        is_atari: Whether to resize as Atari's protocol does, and to begin with black frames.
    """

    def __init__(
        self, policy: Callable[[np.ndarray], Any], spec: Spec, is_atari: bool = False
    ) -> None:
        self._policy, self._parts = policy, spec.observation_parts
        self._frames = FrameStack(spec, pads_with_zeros=is_atari)
        self._is_atari = is_atari

    def reset(self) -> None:
        """Forgets all frames. Call it before each new episode, and on Atari at a lost life."""
        self._frames.clear()

    def __call__(self, frame: Any) -> Any:
        """Adds the newest frame, and returns the action for it in the environment's units.

        Call it once for each step of the agent, and hold the action for the run's `action_repeat`.

        Args:
            frame: One uint8 image `(height, width, channels)` of any size, or the dict or tuple
                that holds it. With `--proprioception`: `{"pixels": image, "state": vector}`.

        Returns:
            One action, as the policy returns it.

        Raises:
            UserError: If the frame does not fit the policy. The player is then unchanged.
        """
        screen, *_ = (part_of(frame, part) for part in self._parts)
        if self._is_atari and screen.dtype == np.uint8 and screen.ndim in (2, 3):
            frame = area_resized(screen, self._parts[0].shape[0])
        try:
            stacked = self._frames.add(frame, require_finite=True)
        except (ValueError, TypeError, FloatingPointError) as error:
            layout = ", ".join(f"{name_of(x)} {x.shape}" for x in self._parts)
            raise UserError(
                f"This player takes one step at a time, and makes it into {layout}, but {error}."
            ) from error
        return self._policy(stacked)
