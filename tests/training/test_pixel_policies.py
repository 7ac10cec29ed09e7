"""`load_policy`, its player, `export` and `evaluate`, for observations with images."""

import dataclasses
import json
from types import SimpleNamespace

import gymnasium
import imageio.v2 as imageio
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import Spec, UserError, cli
from jaxrl.agents import make_agent
from jaxrl.config.commands import EnvFlags
from jaxrl.envs import env_maker
from jaxrl.envs.pixels import Pixels
from jaxrl.policies.loading import _needed_to_act, frame_settings
from jaxrl.policies.observations import stored_form
from jaxrl.policies.player import Player
from jaxrl.policies.playing import actor_of, env_settings
from jaxrl.storage.tensors import read_tensors
from jaxrl.streams import Stream, stream_seed
from jaxrl.training.fresh import state_shapes
from jaxrl.types import ObservationPart
from jaxrl.types.frames import Frames
from tests.support import train

ENCODER = {"encoder": {"channels": (4,), "features": 8}}


class Noise(gymnasium.Env):
    """Shows random colours beside a clock, and pays the action times the number of the step."""

    action_space = spaces.Box(0, 10, (1,))
    observation_space = spaces.Dict(
        {"view": spaces.Box(0, 255, (24, 20, 3), np.uint8), "clock": spaces.Box(0, 9, (1,))}
    )
    render_mode = "rgb_array"

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._show(), {}

    def step(self, action):
        self.time += 1
        return self._show(), self.time * float(action[0]), False, self.time == 5, {}

    def render(self):
        return self.view

    def _show(self):
        self.view = self.np_random.integers(256, size=(24, 20, 3), dtype=np.uint8)
        return {"view": self.view, "clock": np.float32([self.time])}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pixel_policy") / "run"
    seen = {"pixels": True, "image_size": 8, "grayscale": True, "frame_stack": 2}
    nets = {"algo": "ddpg", "actor_network": ENCODER, "critic_network": ENCODER}
    short = {"max_steps": 30, "eval_interval": 30, "seeds": (0,), "vmap_width": 1}
    return train(folder, env_name=f"{__name__}:Noise", **seen, **nets, **short)


@pytest.fixture(scope="module")
def exported(run):
    path = run.save_dir.parent / "policy.safetensors"
    assert cli.main(["export", str(run.save_dir), f"--out={path}"]) == 0
    return path


def mean_return(player, seeds):
    env, total = Noise(), 0
    for seed in seeds:
        player.reset()
        frame, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            frame, reward, _, is_over, _ = env.step(player(frame))
            total += reward
    return total / len(seeds)


@pytest.mark.slow
def test_a_player_of_raw_frames_earns_what_training_and_evaluate_report(run, exported, capsys):
    in_training = [stream_seed(0, Stream.EVALUATION_EPISODES, 30, n) for n in range(2)]
    in_scoring = [stream_seed(0, Stream.SCORING, n) for n in range(2)]
    for source in (run.save_dir, exported):
        player = jaxrl.load_policy(source).player()
        assert mean_return(player, in_training) == pytest.approx(run.returns[0, -1], rel=1e-6)
        capsys.readouterr()
        assert cli.main(["evaluate", str(source), "--episodes=2", "--json"]) == 0
        (row,) = json.loads(capsys.readouterr().out)
        assert mean_return(player, in_scoring) == pytest.approx(row["return"], rel=1e-6)
    assert row["return"] != pytest.approx(run.returns[0, -1], rel=1e-4)  # so the pictures matter
    assert all(name.startswith("actor/params/") for name in read_tensors(exported).arrays)


def test_gymnasiums_stack_gives_the_players_actions(exported):
    policy = jaxrl.load_policy(exported)
    small = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    env = gymnasium.wrappers.TransformObservation(
        Noise(),
        lambda x: x | {"view": x["view"][:8, :8, :1]},
        spaces.Dict(Noise.observation_space.spaces | {"view": small}),
    )
    env, player = gymnasium.wrappers.FrameStackObservation(env, 2), policy.player()
    stacks = [env.reset(seed=0)[0], *(env.step([0])[0] for _ in range(3))]
    played = [player({name: x[-1] for name, x in stack.items()}) for stack in stacks]
    np.testing.assert_array_equal([policy(stack) for stack in stacks], played)
    np.testing.assert_allclose(policy(jax.tree.map(lambda *x: np.stack(x), *stacks)), played, 1e-5)
    with pytest.raises(UserError, match="one step at a time"):
        player(stacks[0])
    with pytest.raises(UserError, match="float64, but must be uint8"):
        player({"view": np.zeros((8, 8, 1)), "clock": [0]})
    with pytest.raises(UserError, match=r"needs an array as observation\['clock'\]"):
        player(np.zeros((8, 8, 1), np.uint8))


def test_a_video_is_of_the_environment_and_other_observations_are_refused(run, tmp_path, capsys):
    words = ["evaluate", str(run.save_dir), "--episodes=1"]
    assert cli.main([*words, f"--video={tmp_path}/noise.gif"]) == 0
    assert np.shape(imageio.mimread(tmp_path / "noise.gif"))[:3] == (5, 24, 20)
    assert cli.main([*words, "--env_name=tests.pixel_toys:Stripes"]) == 2
    assert "images (8, 8, 1) as view" in capsys.readouterr().err


def test_a_policy_from_data_alone_gets_images_like_its_data(run, folder, tmp_path, capsys):
    data = tmp_path / "noise-v0"
    assert cli.main(["record", str(data), f"--run={run.save_dir}", "--episodes=3"]) == 0
    agent = {"algo": "bc", "actor_network": ENCODER, "seeds": (0,), "workers": 0}
    jaxrl.train(agent, dataset=data, pixels=True, frame_stack=2, max_steps=0, save_dir=folder)
    capsys.readouterr()
    words = ["evaluate", str(folder), f"--env_name={__name__}:Noise", "--episodes=1", "--json"]
    assert cli.main(words) == 0
    expected = mean_return(jaxrl.load_policy(folder).player(), [stream_seed(0, Stream.SCORING, 0)])
    assert json.loads(capsys.readouterr().out)[0]["return"] == pytest.approx(expected, rel=1e-6)
    assert cli.main(["record", str(tmp_path / "again"), f"--run={folder}", *words[2:4]]) == 0
    assert "view 8 × 8 × 1" in capsys.readouterr().out


def with_own_pixels_and_state():
    env = gymnasium.make("Pendulum-v1", render_mode="rgb_array")
    return gymnasium.wrappers.AddRenderObservation(env, render_only=False)


@pytest.mark.parametrize("name", ["Pendulum-v1", f"{__name__}:with_own_pixels_and_state"])
def test_grey_data_with_a_state_suit_rendered_images_and_an_environments_own(name):
    parts = ObservationPart(("pixels",), (8, 8)), ObservationPart(("state",), (3,))
    spec = dataclasses.replace(Spec.create(parts, [-2], [2]), frames=Frames(2, (0,)))
    stored = frame_settings({"settings": {}, "data": {}}, spec)
    env = env_settings(EnvFlags(env_name=name), stored, None).maker()()
    policy = SimpleNamespace(spec=spec, act=lambda seen: spec.normalize(seen)["state"][:1])
    first = env.reset(0)
    expected = env.spec.normalize(first)["state"][:1]
    np.testing.assert_allclose(actor_of(policy, env.spec)(first, 0, 0), expected, atol=1e-6)


def spec_with(shape, stack, *others):
    parts = (ObservationPart(("image",) if others else (), shape), *others)
    return dataclasses.replace(Spec.create(parts, [-1], [1]), frames=Frames(stack, (0,)))


@pytest.mark.parametrize("batch", [(), (4,), (2, 3)])
@pytest.mark.parametrize(("shape", "stack"), [((6, 5, 3), 3), ((6, 5, 1), 4), ((6, 5), 2)])
def test_each_form_of_a_stack_reaches_the_agent_as_the_same_image(shape, stack, batch):
    spec, channels = spec_with(shape, stack), (*shape, 1)[2]
    images = np.random.default_rng(0).integers(256, size=(*batch, stack, 6, 5, channels))
    images = images.astype(np.uint8)
    joined = np.concatenate([images[..., n, :, :, :] for n in range(stack)], -1)
    forms = [images, list(images), joined, images.reshape(*batch, stack, -1)]
    for form in forms + [images[..., 0]] * (channels == 1):
        np.testing.assert_array_equal(spec.normalize(stored_form(form, spec)), joined, strict=True)


def test_with_a_stack_of_one_every_leading_axis_is_a_batch():
    spec, images = spec_with((6, 5, 3), 1), np.arange(90, dtype=np.uint8).reshape(1, 6, 5, 3)
    for given in (images, images[0]):
        np.testing.assert_array_equal(spec.normalize(stored_form(given, spec)), given, strict=True)


def test_other_parts_count_with_their_newest_value_whether_stacked_or_not():
    others = ObservationPart(("joints",), (3,)), ObservationPart(("room",), (), (1, 2))
    spec, image = spec_with((6, 5, 1), 3, *others), np.zeros((3, 3, 6, 5, 1), np.uint8)
    joints, room = np.arange(27).reshape(3, 3, 3), np.array([[1, 1, 2], [2, 2, 1], [2, 1, 2]])
    for given in ((joints, room), (joints[:, -1], room[:, -1]), (joints, room[:, -1])):
        seen = spec.normalize(
            stored_form({"image": image, "joints": given[0], "room": given[1]}, spec)
        )
        np.testing.assert_array_equal(seen["joints"], joints[:, -1])
        np.testing.assert_array_equal(seen["room"], [[0, 1], [1, 0], [0, 1]])
    with pytest.raises(UserError, match=r"\['joints'\] of shape \(3,\), but got \(2, 3\)"):
        stored_form({"image": image[0], "joints": joints[0, :2], "room": 1}, spec)


def test_a_tuple_without_images_keeps_its_structure():
    parts = ObservationPart((0,), (2,)), ObservationPart((1,), ())
    spec = dataclasses.replace(Spec.create(parts, [-1], [1]), frames=Frames(1, ()))
    first, second = spec.normalize(stored_form(([[1, 2], [3, 4]], [5, 6]), spec))
    assert (first.tolist(), second.tolist()) == ([[1, 2], [3, 4]], [5, 6])


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 6, 5, 1), np.float32),
        ((6, 5, 1), np.uint8),  # a single frame
        ((7, 6, 5, 1), np.uint8),  # a batch of those
        ((6, 5, 3), np.uint8),  # one frame in colour, or three that are grey
        ((3, 6, 5, 3), np.uint8),
        ((3, 5, 6, 1), np.uint8),
        ((90,), np.uint8),
    ],
)
def test_what_is_no_stack_of_the_right_images_is_refused_with_the_wanted_shape(shape, dtype):
    with pytest.raises(UserError, match=r"uint8 images of shape \(3, 6, 5, 1\)"):
        stored_form(np.zeros(shape, dtype), spec_with((6, 5, 1), 3))


def test_an_atari_player_stacks_the_emulators_screens_as_training_does():
    import ale_py

    gymnasium.register_envs(ale_py)
    options = {"repeat_action_probability": 0, "frameskip": 1, "obs_type": "grayscale"}
    game = gymnasium.make("ALE/Pong-v5", **options)
    env = env_maker("ALE/Pong-v5", {"noops": 1}, pixels=Pixels(grayscale=True, frame_stack=4))()
    player = Player(lambda stored: stored, env.spec, is_atari=True)
    np.testing.assert_array_equal(player(game.reset(seed=0)[0]), env.reset(0))
    for _ in range(3):
        np.testing.assert_array_equal(player(game.step(0)[0]), env.step(np.eye(6)[0]).observation)


@pytest.mark.parametrize(
    ("algo", "kept", "dropped"),
    [
        ("sr_spr", "critic/target/encoder", ["critic/params", "transition"]),
        ("drq", "encoder/params", ["critic", "target", "temperature"]),
    ],
)
def test_an_export_has_only_the_modules_that_act(algo, kept, dropped):
    agent, image = make_agent(algo, {}), (ObservationPart((), (36, 36, 1)),)
    spec = Spec.discrete(image, 2) if agent.discrete else Spec.create(image, [-1], [1])
    spec = dataclasses.replace(spec, frames=Frames(2, (0,)))
    leaves = jax.tree.leaves_with_path(_needed_to_act(agent, state_shapes(agent, spec), spec))
    names = " ".join(jax.tree_util.keystr(path, simple=True, separator="/") for path, _ in leaves)
    assert kept in names
    assert not [x for x in (*dropped, "opt_state") if x in names]
