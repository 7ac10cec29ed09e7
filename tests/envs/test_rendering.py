"""Rendered images, against the libraries' own renderers. These need both EGL and OSMesa."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest

from jaxrl.config.commands import ImageFlags
from jaxrl.config.pixel_flags import PixelFlags
from jaxrl.envs import Pixels, env_maker
from jaxrl.errors import UserError
from jaxrl.fields import checked
from tests.support import ROOT

SMALL = Pixels(image_size=32, frame_stack=1)
WITHOUT_EGL = {"__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull}

THEIR_PICTURES = """
import os, pickle, sys
import gymnasium
from dm_control import suite
pictures = {}
for name, camera in [("reacher-easy", 0), ("quadruped-escape", 2)]:
    env = suite.load(*name.split("-"))
    env.task.random.seed(1)
    env.reset()
    pictures[name] = env.physics.render(32, 32, camera)
env = gymnasium.make("Hopper-v5", render_mode="rgb_array", width=32, height=32)
env.reset(seed=1)
pictures["Hopper-v5"] = env.render()
pickle.dump(pictures, sys.stdout.buffer)
sys.stdout.flush()
os._exit(0)
"""
OUR_PICTURE = """
import pickle, sys
from jaxrl.envs import Pixels, env_maker
from jaxrl.errors import UserError
try:
    env_maker("reacher-easy")().reset(0)
    frame = env_maker("reacher-easy", pixels=Pixels(32, frame_stack=1))().reset(1)
except UserError as error:
    sys.exit(str(error))
pickle.dump((frame, "mujoco.osmesa" in sys.modules), sys.stdout.buffer)
"""
HIDE_OSMESA = """
import ctypes
load = ctypes.CDLL.__init__
ctypes.CDLL.__init__ = lambda self, name, *args, **kwargs: load(
    self, "missing" if "OSMesa" in str(name) else name, *args, **kwargs
)
"""


def run(script, **variables):
    inherited = {k: x for k, x in os.environ.items() if k not in ("DISPLAY", "MUJOCO_GL")}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=ROOT, env=inherited | variables, capture_output=True)


def result_of(done):
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


@pytest.fixture(scope="module")
def theirs():
    return result_of(run(THEIR_PICTURES, MUJOCO_GL="egl"))


@pytest.mark.parametrize("name", ["reacher-easy", "quadruped-escape", "Hopper-v5"])
def test_pictures_are_the_libraries_own_whatever_was_drawn_before(theirs, name):
    env, neighbour = (env_maker(name, pixels=SMALL)() for _ in range(2))
    earlier = env.reset(0)  # with another target, or another terrain
    neighbour.reset(2)
    with ThreadPoolExecutor(1) as background:
        frame = background.submit(env.reset, 1).result()
    assert theirs[name].std() > 10
    assert not np.array_equal(earlier, frame)
    np.testing.assert_array_equal(env.spec.normalize(frame), theirs[name])


@pytest.mark.parametrize("variables", [WITHOUT_EGL, {"PYOPENGL_PLATFORM": "osmesa"}])
def test_osmesa_renders_even_after_a_task_without_pixels(theirs, variables):
    frame, is_osmesa = result_of(run(OUR_PICTURE, **variables))
    assert is_osmesa
    # A GPU rounds otherwise.
    assert np.abs(frame[0] - 1.0 * theirs["reacher-easy"].ravel()).mean() < 2


@pytest.mark.parametrize("chosen", [{}, {"MUJOCO_GL": "egl"}], ids=["automatic", "chosen"])
def test_without_a_renderer_the_message_gives_the_command(chosen):
    done = run(HIDE_OSMESA + OUR_PICTURE, **WITHOUT_EGL, **chosen)
    last_line = done.stderr.decode().splitlines()[-1]
    assert last_line.startswith("MuJoCo found no renderer")
    assert last_line.endswith(("install libosmesa6`.", "install mesa-libOSMesa`."))
    assert ("MUJOCO_GL is egl" in last_line) == bool(chosen)


def test_a_free_camera_does_not_depend_on_earlier_episodes():
    used, fresh = (env_maker("Reacher-v5", pixels=SMALL)() for _ in range(2))
    earlier = used.reset(0)
    np.testing.assert_array_equal(used.reset(1), fresh.reset(1))
    assert not np.array_equal(earlier, fresh.reset(1))


def test_a_video_has_its_own_size_and_changes_no_frame():
    env = env_maker("Reacher-v5", {"width": 80, "height": 60}, pixels=SMALL)()
    before = env.reset(0)
    assert env.render()[0].shape == (60, 80, 3)
    np.testing.assert_array_equal(env.reset(0), before)


def test_a_camera_is_chosen_by_number_or_by_name():
    usual, second, named = (
        env_maker("reacher-easy", pixels=Pixels(32, camera=x))().reset(0) for x in (None, 1, "hand")
    )
    np.testing.assert_array_equal(second, named)
    assert not np.array_equal(usual, named)


@pytest.mark.parametrize("flags", [PixelFlags, ImageFlags])
def test_a_cameras_number_may_come_as_text(flags):
    cameras = [checked(flags, {"camera": x}, "flag").camera for x in ("1", "-1", "hand", "None")]
    assert cameras == [1, -1, "hand", None]


def test_a_repeated_action_is_drawn_once_and_the_state_comes_beside_it(monkeypatch):
    from jaxrl.envs.mujoco_camera import MujocoCamera

    drawn, draw = [], MujocoCamera.picture
    monkeypatch.setattr(MujocoCamera, "picture", lambda *x: drawn.append(draw(*x)) or drawn[-1])
    seeing = env_maker("reacher-easy", None, 4, pixels=Pixels(32, proprioception=True))()
    blind = env_maker("reacher-easy", None, 4)()
    seeing.reset(0), blind.reset(0)
    step, expected = seeing.step(np.ones(2, np.float32)), blind.step(np.ones(2, np.float32))
    seen = seeing.spec.normalize(step.observation)
    first, second = drawn
    np.testing.assert_array_equal(seen["pixels"], np.dstack([first, first, second]))
    np.testing.assert_array_equal(seen["state"], expected.observation)
    assert step[1:] == expected[1:]


def test_a_gymnasium_picture_is_resized():
    env = env_maker("Pendulum-v1", pixels=Pixels(50, frame_stack=1))()
    seen, own = env.reset(0), gymnasium.make("Pendulum-v1", render_mode="rgb_array")
    own.reset(seed=0)
    expected = own.render().reshape(50, 10, 50, 10, 3).mean((1, 3))
    np.testing.assert_allclose(env.spec.normalize(seen), expected, atol=1)


def test_without_pygame_the_message_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(UserError, match="pip install pygame-ce"):
        env_maker("CartPole-v1", pixels=SMALL).try_out()
