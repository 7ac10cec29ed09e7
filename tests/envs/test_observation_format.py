"""What specs, shared arrays and simulators do with observations, whatever their format."""

import dataclasses

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl import Spec
from jaxrl.envs import env_maker
from jaxrl.jobs.shared_arrays import SharedArrays

SHAPE = (3, 2)


class Flicker(gymnasium.Env):
    """Shows random images, and pays for an action that matches the first pixel."""

    observation_space = spaces.Box(0, 3, SHAPE, np.uint8)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        self.time += 1
        reward = -abs(action[0] - self.image[0, 0] / 3)
        return self.show(), reward, False, self.time == 7, {}

    def show(self):
        self.image = self.np_random.integers(4, size=SHAPE, dtype=np.uint8)
        return self.image


def test_the_format_is_no_part_of_a_stored_spec():
    spec = Spec.create(2, [-1], [1])
    assert spec.observation_format.blank().shape == (2,)
    assert list(dataclasses.asdict(spec)) == [
        "observation_parts",
        "action_low",
        "action_high",
        "action_shape",
        "first_action",
        "normalization",
        "action_parts",
        "has_action_mask",
        "frames",
    ]


def test_shared_images_stay_bytes_and_all_else_becomes_float32():
    image = np.arange(6, dtype=np.uint8).reshape(SHAPE)
    shared_image, counts = SharedArrays.create((image, np.arange(3))).on_host()
    np.testing.assert_array_equal(shared_image, image, strict=True)
    np.testing.assert_array_equal(counts, np.float32([0, 1, 2]), strict=True)


class Blinded(Flicker):
    def show(self):
        return np.full(SHAPE, np.nan)


def test_only_a_simulators_observations_must_be_finite():
    env = env_maker(f"{__name__}:Blinded")()
    assert np.isnan(env.spec.flatten_one(np.full(SHAPE, np.nan))).all()
    with pytest.raises(FloatingPointError, match="observation that is not finite"):
        env.reset(0)
