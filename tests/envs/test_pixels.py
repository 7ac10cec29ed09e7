"""An environment's own images: how they are stacked, resized and greyed, and what is refused."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl.envs import FrameStack, Pixels, env_maker
from jaxrl.errors import UserError
from tests.pixel_toys import Stripes
from tests.support import train

NOISE, STRIPES = "tests.envs.test_pixels:Noise", "tests.pixel_toys:Stripes"
STILL = np.zeros(1, np.float32)


class Noise(gymnasium.Env):
    """Shows random values in one array, which it overwrites. `extras` puts that in a Tuple."""

    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, shape=(24, 36, 3), dtype="uint8", extras=False):
        self.image, self.extras = np.zeros(shape, dtype), extras
        self.observation_space = spaces.Box(0, 255, shape, np.dtype(dtype).type)
        if extras:
            rest = spaces.Dict(gear=spaces.Discrete(3, start=1), grid=spaces.Box(0, 9, (2, 2)))
            self.observation_space = spaces.Tuple([rest, self.observation_space])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        self.image[:] = self.np_random.integers(256, size=self.image.shape)
        rest = {"gear": 2, "grid": np.float32([[1, 2], [3, 4]])}
        return (rest, self.image) if self.extras else self.image, 0.0, False, False, {}


def notes_of(*arguments, **keywords):
    notes = []
    env_maker(*arguments, **keywords).try_out(notes.append)
    return notes


def test_a_stack_repeats_the_first_frame_and_skips_those_of_repeated_steps():
    env, own = env_maker(STRIPES, action_repeat=2, pixels=Pixels())(), Stripes()
    for seed in (0, 1):
        kept, shown = [env.reset(seed)], [own.reset(seed=seed)[0]] * 3
        for _ in range(4):
            kept.append(env.step(STILL).observation)
            shown.append([own.step(STILL) for _ in range(2)][-1][0])
        for step, stored in enumerate(kept):  # so later steps must not have written into it
            np.testing.assert_array_equal(env.spec.normalize(stored), np.dstack(shown[step:][:3]))


@pytest.mark.parametrize("shape", [(24, 36, 3), (24, 36, 4), (24, 36)])
def test_a_resized_pixel_is_the_mean_of_those_that_it_covers(shape):
    env = env_maker(NOISE, {"shape": shape}, pixels=Pixels(image_size=12, frame_stack=1))()
    blocks = Noise(shape).reset(seed=0)[0].reshape(12, 2, 12, 3, -1)
    # Pillow rounds after each of the two axes.
    np.testing.assert_allclose(env.spec.normalize(env.reset(0)), blocks.mean((1, 3)), atol=1)


def test_grey_is_the_truncated_luminance():
    env = env_maker(NOISE, pixels=Pixels(grayscale=True, frame_stack=1))()
    colours = Noise().reset(seed=0)[0].reshape(-1, 3).tolist()
    expected = [int(0.299 * r + 0.587 * g + 0.114 * b) for r, g, b in colours]
    assert env.spec.observation_parts[0].shape == (24, 36, 1)
    assert env.reset(0)[0].tolist() == expected


def test_other_parts_keep_their_place_and_shape():
    env = env_maker(NOISE, {"extras": True}, pixels=Pixels(image_size=8, frame_stack=2))()
    rest, image = env.spec.normalize(env.reset(0))
    assert (image.shape, image.dtype) == ((8, 8, 6), np.uint8)
    assert (rest["gear"].tolist(), rest["grid"].tolist()) == ([0, 1, 0], [[1, 2], [3, 4]])


def test_keep_structure_gives_a_tree_without_images():
    env = env_maker(NOISE, {"extras": True, "shape": (3,)}, keep_structure=True)()
    rest, values = env.spec.normalize(env.reset(0))
    assert env.spec.frames == (1, ())
    assert (rest["grid"].shape, values.dtype) == ((2, 2), np.float32)
    assert values.tolist() == Noise((3,)).reset(seed=0)[0].tolist()


def test_a_frame_stack_without_a_simulator_gives_what_training_saw():
    env = env_maker(NOISE, {"extras": True}, pixels=Pixels(image_size=8, grayscale=True))()
    stack, own = FrameStack(env.spec), Noise(extras=True)
    for seed in (0, 1):
        stack.clear()
        np.testing.assert_array_equal(stack.add(own.reset(seed=seed)[0]), env.reset(seed))
        np.testing.assert_array_equal(stack.add(own.step(STILL)[0]), env.step(STILL).observation)
    rest = {"gear": 1, "grid": np.zeros((2, 2))}
    with pytest.raises(ValueError, match="must be uint8"):
        stack.add((rest, np.zeros((8, 8, 1))))
    with pytest.raises(ValueError, match=r"\(3, 8, 8\) cannot be made into"):
        stack.add((rest, np.zeros((3, 8, 8), np.uint8)))


@pytest.mark.parametrize(
    ("name", "kwargs", "pixels", "message"),
    [
        (NOISE, {"shape": (3, 32, 32)}, Pixels(), "with the channels first"),
        (NOISE, {"shape": (4, 32, 32)}, Pixels(), "already stacked"),
        (NOISE, {"shape": (8, 32, 32)}, Pixels(), "already stacked"),
        (NOISE, {"shape": (9, 48, 64)}, Pixels(), "already stacked"),
        (NOISE, {"shape": (2, 32, 32, 3)}, Pixels(), "already stacked"),
        (NOISE, {"dtype": "float32"}, Pixels(), "as uint8.*is float32"),
        (NOISE, {"shape": (32, 32), "dtype": "float32"}, Pixels(), "as uint8.*is float32"),
        (NOISE, {"shape": (8, 8, 4)}, Pixels(grayscale=True), "has 4 channels"),
        (NOISE, {}, Pixels(camera=0), "--camera is for rendered images"),
        (NOISE, {}, Pixels(proprioception=True), "--proprioception is for rendered images"),
        (NOISE, {}, None, "Give --pixels, not --keep_structure"),
        ("tests.toys:Drift", {}, Pixels(), 'Make it with render_mode="rgb_array"'),
        ("Pendulum-v1", {"render_mode": "human"}, Pixels(), "render_mode is 'human'"),
        ("Pendulum-v1", {}, Pixels(camera=1), "Only MuJoCo environments have cameras"),
        ("Hopper-v5", {}, Pixels(camera="side"), r"no camera side. Give --camera 0 \(track\)"),
        ("pendulum-swingup", {}, Pixels(camera=7), "no camera 7"),
        ("sokoban", {}, Pixels(), "written in JAX.*Leave out --pixels"),
        ("tests.jax_toys:JaxDrift", {}, None, "written in JAX.*Leave out --keep_structure"),
    ],
)
def test_what_cannot_be_seen_is_refused(name, kwargs, pixels, message):
    with pytest.raises(UserError, match=message):
        env_maker(name, kwargs, pixels=pixels, keep_structure=pixels is None)()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"image_size": 32}, "--image_size has no effect without --pixels"),
        ({"grayscale": True}, "--grayscale has no effect"),
        ({"camera": 0}, "--camera has no effect"),
        ({"frame_stack": 2, "keep_structure": True}, "--frame_stack has no effect"),
        ({"proprioception": True}, "--proprioception has no effect"),
        ({"frames_on": "host"}, "--frames_on has no effect"),
        ({"env_name": STRIPES, "pixels": True, "hindsight": 4}, "hindsight"),
        ({"env_name": "Taxi-v4", "algo": "dqn", "keep_structure": True}, "action_mask=False"),
    ],
)
def test_flags_that_do_not_go_together_are_refused_before_there_is_a_folder(folder, flags, message):
    with pytest.raises(UserError, match=message):
        train(folder, **flags)
    assert not folder.exists()


def test_flattened_images_get_a_note_but_a_small_grid_does_not():
    (note,) = notes_of(NOISE)
    assert "With --pixels they keep their shape" in note
    assert notes_of(NOISE, pixels=Pixels()) == notes_of(NOISE, {"shape": (7, 7, 3)}) == []
