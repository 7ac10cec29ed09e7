"""Recording images, and learning from datasets of them."""

import json
from types import SimpleNamespace

import gymnasium
import jax
import minari
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import cli
from jaxrl.config.commands import EnvFlags
from jaxrl.config.settings import Settings
from jaxrl.datasets import minari_frames, read_dataset, write_minari
from jaxrl.envs import Pixels, env_maker
from jaxrl.errors import UserError
from jaxrl.jobs.data import Data, read_source
from jaxrl.jobs.dataset_env import mismatches
from jaxrl.policies import playing
from jaxrl.policies.recording import with_noise
from jaxrl.streams import Stream, stream_seed
from jaxrl.training.steppers.held_out import HeldOut
from jaxrl.types import Batch, ObservationPart, Spec
from jaxrl.types.frames import Frames
from tests import support
from tests.datasets.image_episodes import assert_holds, d4rl_columns, random_episodes, stacked
from tests.pixel_toys import Stripes

STRIPES = "tests.pixel_toys:Stripes"
SMALL = {"encoder": {"channels": (4,), "features": 8}}
# The answer is about the picture before the newest, so only rightly ordered stacks can teach it.
TASK = {"env_name": STRIPES, "env_kwargs": {"delay": 1}, "pixels": True, "frame_stack": 2}
CLONING = TASK | {"algo": "bc", "actor_network": SMALL, "actor_lr": 3e-3, "batch_size": 32}
CLONING |= {"validation_fraction": 0.2, "max_steps": 200, "eval_episodes": 5}


def run(*words):
    assert cli.main([str(word) for word in words]) == 0


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    """An expert's episodes, written as `jaxrl record` writes them."""
    make_env = env_maker(STRIPES, TASK["env_kwargs"], pixels=Pixels(frame_stack=2))
    spec = make_env.try_out().spec

    def expert(stack, *_):
        older = stack[0].reshape(16, 16)
        return np.array([1.0 if (older[0] == older[2]).all() else -1.0])

    episodes = playing.play(make_env, [(expert, seed) for seed in range(20)])
    both = minari_frames.observation_space_of(spec), spaces.Box(-1, 1, (1,))
    return write_minari(tmp_path_factory.mktemp("data") / "expert", episodes, *both, framed=spec)


@pytest.fixture(scope="module")
def cloned(tmp_path_factory, demonstrations):
    folder = tmp_path_factory.mktemp("cloned") / "run"
    support.train_offline(folder, demonstrations, **CLONING)
    return folder


@pytest.mark.slow
def test_cloning_learns_the_task_from_recorded_frames(cloned, demonstrations):
    assert read_dataset(demonstrations, pixels=True).returns.tolist() == [10] * 20
    for seed in (0, 1):
        assert np.loadtxt(cloned / f"{seed}.txt")[-1, 1] > 9  # the best is 10, and a guess gets 5
        lines = (cloned / f"seed_{seed}" / "metrics.jsonl").read_text().splitlines()
        errors = [
            row[key] for row in map(json.loads, lines) for key in row if "action_error" in key
        ]
        assert errors[-1] < 0.1  # a guess has 1


def test_an_offline_run_on_frames_resumes_bit_for_bit(cloned, demonstrations, folder):
    support.train_offline(folder, demonstrations, **CLONING | {"max_steps": 100})
    support.train_offline(folder, demonstrations, **CLONING)
    support.assert_same_outcome(folder, cloned)


@pytest.mark.slow
def test_a_critic_learns_from_frames_without_an_environment(demonstrations, folder):
    nets = {"actor_network": SMALL, "critic_network": SMALL}
    flags = {"env_name": None, "pixels": True, "max_steps": 50}
    support.train_offline(folder, demonstrations, **nets, **flags)
    (row,) = map(json.loads, (folder / "seed_0" / "metrics.jsonl").read_text().splitlines())
    assert (row["r"], row["validation_r"]) == (1, 1)  # all that the expert ever earns
    assert jaxrl.load_policy(folder, 0).spec.frames == Frames(3, (0,))


def test_a_trained_policy_is_recorded_as_it_saw_its_environment(cloned, tmp_path, capsys):
    run("record", tmp_path / "data", "--run", cloned, "--seeds", 1, "--episodes", 3)
    assert "observation 16 × 16 × 1" in capsys.readouterr().out
    dataset, policy = read_dataset(tmp_path / "data", pixels=True), jaxrl.load_policy(cloned, 1)
    seen = dataset.stacks(dataset.transitions.observations)
    assert seen.shape == (30, 2, 16, 16, 1)
    np.testing.assert_allclose(policy(seen), dataset.transitions.actions, atol=1e-5)
    assert dataset.returns.min() > 9


def test_minari_loads_the_single_frames_of_a_random_recording(tmp_path):
    kwargs = {"level": True, "discrete": True, "size": 64}
    run(
        "record",
        tmp_path / "a",
        "--env_name",
        STRIPES,
        "--env_kwargs",
        kwargs,
        "--pixels",
        "--episodes",
        2,
    )
    env, dataset = Stripes(**kwargs), minari.MinariDataset(tmp_path / "a" / "data")
    assert dataset.observation_space["image"] == env.observation_space["image"]
    for episode in dataset:
        seen = [env.reset(seed=stream_seed(0, Stream.RECORDING, episode.id))[0]]
        seen += [env.step(action)[0] for action in episode.actions]
        for key, values in episode.observations.items():
            np.testing.assert_array_equal(values, np.array([x[key] for x in seen]), strict=True)
    assert dataset.total_steps == 20
    assert (tmp_path / "a" / "data" / "main_data.hdf5").stat().st_size < 22 * 64 * 64


def test_stacks_that_were_padded_with_zeros_and_cleared_come_back_as_they_were(tmp_path):
    (images,) = random_episodes((10, 12), [9])
    spec = Spec.discrete((ObservationPart((), (10, 12)),), 2)
    spec = Spec(**vars(spec) | {"frames": Frames(4, (0,))})

    def stacks(count):  # a life is lost in the step to image 5
        return np.concatenate([stacked(x, count, pad=0 * x[0]) for x in (images[:5], images[5:])])

    seen, steps = stacks(4).reshape(10, 4, -1), np.arange(9)
    episode = Batch(seen[:-1], steps % 2, steps, steps != 4, steps == 8, seen[1:])
    both = minari_frames.observation_space_of(spec), spaces.Discrete(2)
    path = write_minari(tmp_path / "a", [episode], *both, framed=spec)
    for count in (None, 2, 6):
        dataset = read_dataset(path, pixels=True, frame_stack=count)
        assert_holds(dataset, [stacks(count or 4)])
    assert (dataset.transitions.masks == 0).nonzero()[0].tolist() == [4]
    assert (dataset.lengths.tolist(), len(dataset.frames)) == ([9], 11)


def test_an_atari_recording_holds_what_the_policy_saw(tmp_path):
    flags = {"env_name": "ALE/Breakout-v5", "frame_stack": 4, "action_repeat": 4, "episodes": 1}
    flags["max_episode_steps"] = 280
    run(
        "record",
        tmp_path / "a",
        "--pixels",
        "--grayscale",
        *(f"--{k}={x}" for k, x in flags.items()),
    )
    make_env = env_maker(
        flags["env_name"], None, 4, 280, pixels=Pixels(grayscale=True, frame_stack=4)
    )
    actor = with_noise(None, make_env.try_out().spec, noise=0, epsilon=1)
    (played,) = playing.play(make_env, [(actor, stream_seed(0, Stream.RECORDING, 0))])
    dataset = read_dataset(tmp_path / "a", pixels=True, frame_stack=4)
    rows = dataset.transitions
    assert not played.observations[0, :-1].any()
    assert not played.masks[:-1].all()  # a life was lost
    np.testing.assert_array_equal(dataset.frames[rows.observations], played.observations)
    np.testing.assert_array_equal(dataset.frames[rows.next_observations], played.next_observations)
    np.testing.assert_array_equal(rows.masks, played.masks)


@pytest.fixture(scope="module")
def prefilled(tmp_path_factory, demonstrations):
    """A run that also draws from a dataset, and whose buffer has wrapped around."""
    folder = tmp_path_factory.mktemp("prefilled") / "run"
    nets = {"actor_network": SMALL, "critic_network": SMALL, "algo": "ddpg"}
    length = {"max_steps": 50, "checkpoint_freq": 20, "replay_buffer_size": 33, "log_interval": 25}
    support.train(folder, **TASK, **nets, **length, prefill=demonstrations)
    return folder


@pytest.mark.slow
def test_prefill_takes_frames(prefilled):
    config = json.loads((prefilled / "config.json").read_text())
    assert (config["data"]["transitions"], config["data"]["frames"]) == (200, 8)
    lines = (prefilled / "seed_0" / "metrics.jsonl").read_text().splitlines()
    losses = [row[key] for row in map(json.loads, lines) for key in row if "critic_loss" in key]
    assert len(losses) == 2
    assert np.isfinite(losses).all()


def test_a_replay_buffer_is_recorded_with_the_history_of_its_oldest_row(prefilled, tmp_path):
    run("record", tmp_path / "data", "--run", prefilled, "--seeds", 0, "--replay")
    dataset, held = read_dataset(tmp_path / "data", pixels=True), support.transitions(prefilled, 0)
    assert dataset.lengths.tolist() == [3, 10, 10, 10]
    for name in ("observations", "next_observations"):
        np.testing.assert_array_equal(
            dataset.frames[getattr(dataset.transitions, name)], held[name]
        )


def prepared(path, env_spec=None, **flags):
    settings = Settings(dataset=str(path), **flags)
    return Data.prepare(read_source(settings, None, env_spec), settings, env_spec, False, None)


@pytest.fixture(scope="module")
def from_the_side(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "side"
    words = ["--env_name=pendulum-swingup", "--episodes=1", "--max_episode_steps=4", "--pixels"]
    run("record", path, *words, "--image_size=8", "--camera=1", "--action_repeat=2")
    return path


def test_a_policy_from_data_alone_is_played_as_they_were_recorded(from_the_side, folder):
    agent = {"algo": "bc", "actor_network": SMALL, "seeds": (0,), "workers": 0}
    jaxrl.train(agent, dataset=from_the_side, pixels=True, max_steps=0, save_dir=folder)
    stored = jaxrl.load_policy(folder).description["settings"]
    choice = playing.env_settings(EnvFlags(env_name="pendulum-swingup"), stored, None)
    assert (choice.action_repeat, choice.pixels) == (2, Pixels(8, camera=1))


def test_data_that_were_stepped_or_seen_otherwise_get_a_note(from_the_side, tmp_path):
    def notes(path, **flags):
        settings = Settings(dataset=str(path), pixels=True, **flags)
        return list(mismatches(read_source(settings, None), settings))

    assert notes(from_the_side, env_name="pendulum-swingup", camera=1, action_repeat=2) == []
    assert notes(from_the_side, env_name="pendulum-swingup") == [
        "The data were recorded with --action_repeat 2, but these runs have --action_repeat 1.",
        "The data were recorded with --camera 1, but these runs have no --camera.",
    ]
    games = random_episodes((10, 12, 1))
    singles = support.save_npz(tmp_path / "b.npz", d4rl_columns(games))
    padded = d4rl_columns([stacked(x, 3, pad=0 * x[0]) for x in games])
    assert "first frame repeated" in notes(singles, env_name="ALE/Pong-v5")[0]
    assert notes(support.save_npz(tmp_path / "c.npz", padded), env_name="ALE/Pong-v5") == []


def test_training_and_validation_each_hold_only_their_own_frames(tmp_path):
    episodes = random_episodes(lengths=[5] * 6)
    path = support.save_npz(tmp_path / "a.npz", d4rl_columns(episodes))
    data = prepared(path, pixels=True, n_trajectories=2, validation_fraction=0.5)
    every = {x.tobytes(): n for n, images in enumerate(episodes) for x in stacked(images, 3)}
    training, held_out = data.training.on_host(), data.held_out.on_host()
    chosen = [
        {every[x.frames[n].tobytes()] for n in x.rows.observations} for x in (training, held_out)
    ]
    assert (len(chosen[0]), len(chosen[1]), chosen[0] & chosen[1]) == (2, 3, set())
    assert (len(training.frames), len(held_out.frames), data.spec.normalization) == (12, 18, None)
    assert data.training_bytes == sum(x.nbytes for x in jax.tree.leaves(training))
    assert data.loading_bytes > 2 * 36 * 10 * 12 * 3
    episodes[min(chosen[0])][2, 0, 0, 0] ^= 1
    support.save_npz(path, d4rl_columns(episodes))
    changed = prepared(path, pixels=True, n_trajectories=2, validation_fraction=0.5)
    assert changed.description["sha256"] != data.description["sha256"]


def test_held_out_frames_come_with_the_windows_that_an_agent_asks_for(tmp_path):
    (images,) = episodes = random_episodes(lengths=[4])
    path = support.save_npz(tmp_path / "a.npz", d4rl_columns(episodes))
    rows, frames = prepared(path, pixels=True, validation_dataset=str(path)).held_out.on_host()
    sample = HeldOut.sample_of(rows, SimpleNamespace(replay_window_steps=lambda: 2), frames)
    ahead = sample.stored(sample.batches.window.next_observations)
    expected = stacked(images, 3)[[[1, 2], [2, 3], [3, 4], [4, 4]]]
    np.testing.assert_array_equal(ahead.reshape(expected.shape), expected)


def test_only_what_is_no_image_is_normalised(tmp_path):
    run(
        "record",
        tmp_path / "a",
        "--env_name",
        STRIPES,
        "--env_kwargs",
        {"level": True},
        "--pixels",
        "--episodes",
        2,
    )
    data = prepared(tmp_path / "a", pixels=True, validation_fraction=0)
    rows, frames = data.training.on_host()
    seen, levels = data.spec.normalize(frames[rows.observations]), np.arange(20) % 10 / 10
    assert np.unique(seen["image"]).tolist() == [0, 255]
    expected = (levels - levels.mean()) / (levels.std() + 1e-3)
    np.testing.assert_allclose(seen["level"][:, 0], expected, rtol=1e-5)


class InParts(gymnasium.Env):
    observation_space = spaces.Dict(a=spaces.Box(-9, 9, (1,)), b=spaces.Box(-9, 9, (1,)))
    action_space = spaces.Box(-1, 1, (2,))


def test_keep_structure_gives_vectors_the_environments_parts(tmp_path):
    columns = support.random_columns()
    spec = env_maker(f"{__name__}:InParts", keep_structure=True)().spec
    flags = {"keep_structure": True, "normalize_observations": False, "validation_fraction": 0}
    data = prepared(support.save_npz(tmp_path / "a.npz", columns), spec, **flags)
    rows, frames = data.training.on_host()
    seen = data.spec.normalize(frames[rows.next_observations])
    np.testing.assert_array_equal(np.hstack([seen["a"], seen["b"]]), columns["next_observations"])
    assert len(frames) == 10 * 21


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"image_size": 12}, r"\(16, 16, 1\), where an image of shape \(12, 12, 1\).*size 16"),
        ({"env_kwargs": {"level": True}}, "a vector of length 1 as 'level' is needed"),
        ({"env_name": None, "env_kwargs": None, "image_size": 12}, "changes only an environment's"),
    ],
)
def test_other_images_are_refused_before_any_folder(demonstrations, folder, changes, message):
    with pytest.raises(UserError, match=message):
        support.train_offline(folder, demonstrations, **CLONING | changes)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--env_name", STRIPES], 0, "those of training with --pixels"),
        (["--env_name", STRIPES, "--pixels"], 0, ""),
        (["--env_name", "tests.toys:Drift"], 1, "have shape (16, 16, 1)"),
        (["--env_name", STRIPES, "--pixels", "--image_size=8"], 1, "Give --image_size 16"),
        (["--frame_stack=2"], 1, "no effect without --pixels"),
        (["--pixels", "--grayscale"], 1, "Give --env_name too"),
    ],
)
def test_inspect_checks_images_as_training_would(demonstrations, capsys, words, status, message):
    assert bool(cli.main(["inspect", str(demonstrations), *words])) == status
    assert message in capsys.readouterr().err


def test_a_policy_cannot_be_recorded_with_other_images(cloned, tmp_path, capsys):
    assert cli.main(["record", str(tmp_path / "a"), "--run", str(cloned), "--image_size=8"])
    assert "Leave out --image_size" in capsys.readouterr().err
