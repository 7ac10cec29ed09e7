"""Datasets of images, read as frames."""

import json
import tracemalloc

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from jaxrl.cli import inspect
from jaxrl.datasets import framed_rows, preparation, read_dataset, table
from jaxrl.errors import UserError
from jaxrl.types import ObservationPart, Spec
from jaxrl.types.frames import Frames
from tests.datasets.image_episodes import (
    LENGTHS,
    assert_holds,
    d4rl_columns,
    random_episodes,
    stacked,
)
from tests.support import cut_in_half, flip_bit, save_npz

EPISODES = random_episodes()
GREY = random_episodes((10, 12, 1))
# From stacks `(rows, stack, height, width, channels)` to the ways in which files hold them.
FORMS = {
    "own_axis": lambda x: x,
    "newest_first": lambda x: x[:, ::-1],
    "own_axis_channels_first": lambda x: x.transpose(0, 1, 4, 2, 3),
    "own_axis_last": lambda x: x.transpose(0, 2, 3, 4, 1),
    "joined_first": lambda x: np.concatenate(x.transpose(1, 0, 4, 2, 3), axis=1),
    "joined_last": lambda x: np.concatenate(x.swapaxes(0, 1), axis=-1),
}


def save_hdf5(path, columns, **options):
    with h5py.File(path, "w") as file:
        for key, values in columns.items():
            file.create_dataset(key, data=values, **options)
    return path


def spec_with(*parts, stack=3, images=(0,)):
    spec = Spec.create(tuple(ObservationPart(*part) for part in parts), [-1], [1])
    return Spec(**{**vars(spec), "frames": Frames(stack, images)})


@pytest.mark.parametrize("stack", [1, 2, 4])
@pytest.mark.parametrize("save", [save_npz, save_hdf5])
def test_single_images_are_stacked_and_held_once(tmp_path, save, stack):
    dataset = read_dataset(
        save(tmp_path / "a.npz", d4rl_columns(EPISODES)), pixels=True, frame_stack=stack
    )
    assert_holds(dataset, [stacked(x, stack) for x in EPISODES])
    assert dataset.frames.shape == (sum(LENGTHS) + len(LENGTHS), 10 * 12 * 3)
    assert (dataset.transitions.observations.dtype, dataset.notes) == (np.int32, ())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("episodes", "stored"), [(EPISODES, 3), (GREY, 3), (GREY, 4)], ids=["colour", "grey3", "grey4"]
)
def test_stacks_are_taken_apart_however_they_lie(tmp_path, form, episodes, stored):
    columns = d4rl_columns([FORMS[form](stacked(x, stored)) for x in episodes])
    path = save_npz(tmp_path / "a.npz", columns)
    for stack in (2, stored, 6):
        dataset = read_dataset(path, pixels=True, frame_stack=stack)
        assert_holds(dataset, [stacked(x, stack) for x in episodes])
    assert len(dataset.frames) == sum(LENGTHS) + len(LENGTHS)
    assert f"is read as a stack of {stored}" in dataset.notes[0]


@pytest.mark.parametrize("is_patterned", [False, True])
def test_red_and_green_screens_are_no_stack(tmp_path, is_patterned):
    picture = GREY[0][0] if is_patterned else np.full((10, 12, 1), 255, np.uint8)
    images = picture[None] * np.eye(3, dtype=np.uint8)[np.arange(20) % 2, None, None]
    spec = spec_with(((), (10, 12, 3))) if is_patterned else None
    path = save_npz(tmp_path / "a.npz", d4rl_columns([images]))
    assert_holds(read_dataset(path, pixels=True, env_spec=spec), [stacked(images, 1)])


def test_a_files_own_padding_is_kept(tmp_path):
    stacks = [stacked(x, 4, pad=0 * x[0]) for x in GREY]
    path = save_npz(tmp_path / "a.npz", d4rl_columns([x[..., 0] for x in stacks]))
    assert_holds(read_dataset(path, pixels=True), stacks)
    longer = [stacked(x, 6, pad=0 * x[0]) for x in GREY]
    assert_holds(read_dataset(path, pixels=True, frame_stack=6), longer)


@pytest.mark.parametrize("form", ["own_axis", "joined_first"])
@pytest.mark.parametrize("with_next", [True, False])
@pytest.mark.parametrize("unmarked", [(), ("timeouts",)])
def test_rows_become_the_same_transitions_as_with_floats(tmp_path, form, with_next, unmarked):
    columns = d4rl_columns([FORMS[form](stacked(x, 2)) for x in EPISODES], with_next)
    path = save_npz(tmp_path / "a.npz", {k: x for k, x in columns.items() if k not in unmarked})
    floats, framed = (read_dataset(path, time_limit=7, pixels=x) for x in (False, True))
    for name in ("observations", "next_observations"):
        images = FORMS[form](framed.stacks(getattr(framed.transitions, name)))
        np.testing.assert_array_equal(
            images.reshape(len(images), -1), getattr(floats.transitions, name)
        )
    np.testing.assert_equal(framed.transitions[1:5], floats.transitions[1:5])
    np.testing.assert_equal((framed.lengths, framed.returns), (floats.lengths, floats.returns))


def test_an_array_in_fortrans_order_is_read_by_rows(tmp_path):
    columns = {k: np.asfortranarray(x) for k, x in d4rl_columns(EPISODES).items()}
    dataset = read_dataset(save_npz(tmp_path / "a.npz", columns), pixels=True)
    assert_holds(dataset, [stacked(x, 1) for x in EPISODES])


def test_high_frame_numbers_that_are_close_still_end_an_episode(tmp_path):
    images = np.zeros((12_004, 5, 5), np.uint8)
    images[:, 0, :2] = np.arange(len(images), dtype=np.uint16)[:, None].view(np.uint8)
    columns = d4rl_columns([images[:-3], images[-3:]])
    columns["next_observations"][-3] = images[-2]  # the number after that of the row below
    del columns["timeouts"]
    assert read_dataset(save_npz(tmp_path / "a.npz", columns), pixels=True).lengths.tolist() == [
        12_000,
        2,
    ]


def test_the_resets_of_a_vector_environment_are_found_among_images(tmp_path):
    every = np.concatenate(EPISODES)
    ends = np.isin(np.arange(len(every) - 1), np.cumsum(np.add(LENGTHS, 1)) - 2)
    columns = d4rl_columns([every]) | {"terminals": ends, "timeouts": 0 * ends}
    columns["rewards"][1:][ends[:-1]] = 0
    dataset = read_dataset(save_npz(tmp_path / "a.npz", columns), pixels=True, frame_stack=3)
    assert "Read as --layout autoreset" in dataset.notes[0]
    assert_holds(dataset, [stacked(x, 3) for x in EPISODES])


def late_columns(images):
    """An episode as dm_env's time steps, of which the first has no action and no reward."""
    steps = np.arange(len(images), dtype=np.float32)
    return {"action": steps[:, None] / 20, "reward": steps, "discount": 0 * steps + 1}


def save_drq_v2(folder):
    for number, images in enumerate(EPISODES):
        columns = late_columns(images) | {"observation": FORMS["joined_first"](stacked(images, 3))}
        np.savez_compressed(
            folder / f"20220101T000000_{number + 8}_{len(images) - 1}.npz", **columns
        )


def save_dreamer(folder):
    for number, images in enumerate(EPISODES):
        steps = np.arange(len(images))
        marks = {"is_first": steps == 0, "is_last": steps == steps[-1], "is_terminal": steps < 0}
        np.savez_compressed(folder / f"{number}.npz", **late_columns(images), **marks, image=images)


def save_shards(folder):
    episodes = [
        late_columns(x)
        | {"observation": x.transpose(0, 3, 1, 2), "step_type": np.r_[0, [1] * (len(x) - 2), 2]}
        for x in EPISODES
    ]
    whole = {key: np.concatenate([x[key] for x in episodes]) for key in episodes[0]}
    for number, rows in ((9, slice(13)), (10, slice(13, None))):  # within the third episode
        save_hdf5(
            folder / f"{number}.hdf5", {k: x[rows] for k, x in whole.items()}, compression="gzip"
        )


@pytest.mark.parametrize("save", [save_drq_v2, save_dreamer, save_shards])
def test_the_folders_of_drq_v2_and_v_d4rl(tmp_path, save):
    save(tmp_path)
    dataset = read_dataset(tmp_path, pixels=True, frame_stack=3)
    assert_holds(dataset, [stacked(x, 3) for x in EPISODES])
    rewards = np.concatenate([np.arange(1, length + 1) for length in LENGTHS])
    np.testing.assert_allclose(dataset.transitions.rewards, rewards)
    np.testing.assert_allclose(dataset.transitions.actions[:, 0], rewards / 20)
    assert dataset.transitions.masks.all()
    assert len(dataset.frames) == sum(LENGTHS) + len(LENGTHS)


def test_hdf5_files_that_are_no_shards_are_not_joined(tmp_path):
    for name in "ab":
        save_hdf5(tmp_path / f"{name}.hdf5", d4rl_columns(EPISODES))
    with pytest.raises(UserError, match="read together only with --pixels"):
        read_dataset(tmp_path)
    with pytest.raises(UserError, match=r"a\.hdf5: it has no column step_type"):
        read_dataset(tmp_path, pixels=True)


def save_robomimic(path):
    with h5py.File(path, "w") as file:
        for number, (wrist, front) in enumerate(zip(GREY, EPISODES, strict=True)):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"] = np.zeros((len(front) - 1, 1))
            seen = {"wrist": wrist, "front": front, "joints": front[:, 0, 0] / 4}
            for key, values in seen.items():
                demo[f"obs/{key}"], demo[f"next_obs/{key}"] = values[:-1], values[1:]
    return path


def test_robomimic_gives_its_cameras_or_what_is_listed(tmp_path):
    path = save_robomimic(tmp_path / "lift.hdf5")
    dataset = read_dataset(path, pixels=True, frame_stack=2)
    assert_holds(dataset, [stacked(x, 2) for x in EPISODES], "front")
    assert_holds(dataset, [stacked(x, 2) for x in GREY], "wrist")
    assert "left out of the observations: 'joints'" in dataset.notes[0]
    listed = read_dataset(path, columns={"observations": ["joints", "front"]}, pixels=True)
    assert_holds(listed, [np.float32(x[:, None, 0, 0] / 4) for x in EPISODES], "joints")
    assert read_dataset(path, pixels=None).frames is None


@pytest.mark.parametrize("names", [("front", "joints"), ("pixels", "state")])
def test_frames_are_put_in_the_environments_order(tmp_path, names):
    spec = spec_with(((names[0],), (10, 12, 3)), ((names[1],), (3,)))
    listed = {"observations": ["joints", "front"]}
    dataset = read_dataset(
        save_robomimic(tmp_path / "a"), columns=listed, pixels=True, frame_stack=3
    )
    last = dataset.with_episodes(np.array([3]))
    rows, frames = framed_rows.picked(last, preparation.transitions_for(last, spec, print), spec)
    assert frames.shape[0] == LENGTHS[3] + 1
    seen = spec.normalize(frames[:][rows.next_observations])
    np.testing.assert_array_equal(seen[names[0]], FORMS["joined_last"](stacked(EPISODES[3], 3))[1:])
    np.testing.assert_array_equal(seen[names[1]], EPISODES[3][1:, 0, 0] / 4)


def test_images_are_found_beside_a_state_and_can_be_listed_with_it(tmp_path):
    columns = d4rl_columns(EPISODES)
    columns["image"], columns["next_image"] = map(
        columns.pop, ("observations", "next_observations")
    )
    columns |= {
        "state": columns["image"][:, 0, 0] / 4,
        "next_state": columns["next_image"][:, 0, 0] / 4,
    }
    path = save_npz(tmp_path / "a.npz", columns)
    assert_holds(read_dataset(path, pixels=True), [stacked(x, 1) for x in EPISODES])
    assert read_dataset(path, pixels=None).frames is None
    both = read_dataset(path, columns={"observations": ["image", "state"]}, pixels=True)
    assert_holds(both, [np.float32(x[:, None, 0, 0] / 4) for x in EPISODES], "state")
    columns["state"][9, 1] = np.nan
    with pytest.raises(UserError, match=r"'state' in the observations of .* is nan in row 9"):
        read_dataset(save_npz(path, columns), columns={"obs": ["image", "state"]}, pixels=True)


def save_minari(path, space, episodes, jpeg=False):
    """Writes with Minari alone. `episodes` has each one's observations and its number of steps."""
    path.mkdir()
    storage = MinariStorage.new(path / "data", space, spaces.Box(-1, 1, (1,)), jpeg_encoding=jpeg)
    storage.update_metadata({"dataset_id": "toy-v0", "minari_version": minari.__version__})
    for observations, steps in episodes:
        flags = {
            "terminations": np.zeros(steps, bool),
            "truncations": np.arange(steps) == steps - 1,
        }
        actions, rewards = np.zeros((steps, 1), np.float32), np.ones(steps)
        storage.update_episodes(
            [EpisodeBuffer(observations=observations, actions=actions, rewards=rewards, **flags)]
        )
    return path


def test_minari_with_stacked_images_beside_other_parts(tmp_path):
    members = {"eye": spaces.Box(0, 255, (2, 10, 12, 3), np.uint8), "arm": spaces.Box(0, 99, (1,))}
    space = spaces.Dict(members | {"room": spaces.Discrete(3, start=1)})
    steps = [np.arange(len(x)) for x in EPISODES]
    seen = [
        ({"eye": stacked(x, 2), "arm": np.float32(n[:, None]), "room": 1 + n % 3}, len(n) - 1)
        for x, n in zip(EPISODES, steps, strict=True)
    ]
    dataset = read_dataset(save_minari(tmp_path / "a", space, seen), pixels=True, frame_stack=3)
    assert_holds(dataset, [stacked(x, 3) for x in EPISODES], "eye")
    assert len(dataset.frames) == sum(LENGTHS) + len(LENGTHS)
    agents = dataset.spec.normalize(dataset.frames[dataset.transitions.observations])
    numbers = np.concatenate([n[:-1] for n in steps])
    np.testing.assert_array_equal(agents["arm"][:, 0], numbers)
    np.testing.assert_array_equal(agents["room"], np.eye(3)[numbers % 3])


def test_minaris_jpeg_images_are_those_that_minari_gives(tmp_path):
    episodes = [(x, len(x) - 1) for x in random_episodes((32, 32, 3))]
    path = save_minari(tmp_path / "a", spaces.Box(0, 255, (32, 32, 3), np.uint8), episodes, True)
    dataset = read_dataset(path, pixels=True, frame_stack=2)
    assert_holds(dataset, [stacked(x.observations, 2) for x in minari.MinariDataset(path / "data")])
    assert "as JPEG" in dataset.notes[0]
    assert "With --pixels they stay uint8" in read_dataset(path).notes[0]


def test_channels_that_could_be_a_stack_need_an_environment_or_an_axis(tmp_path):
    episodes = random_episodes((10, 12, 4))
    path = save_npz(tmp_path / "a.npz", d4rl_columns(episodes))
    with pytest.raises(
        UserError, match=r"cannot be told which axis .* \(10, 12, 4\) holds channels"
    ):
        read_dataset(path, pixels=True)
    assert "it would be refused" in read_dataset(path, pixels=None).notes[0]
    expected = [stacked(x, 1) for x in episodes]
    assert_holds(read_dataset(path, pixels=True, env_spec=spec_with(((), (10, 12, 4)))), expected)
    assert_holds(read_dataset(save_npz(path, d4rl_columns(expected)), pixels=True), expected)


@pytest.mark.parametrize("unmarked", [(), ("timeouts",)])
def test_shuffled_rows_are_not_stacked(tmp_path, unmarked):
    order = np.random.default_rng(0).permutation(sum(LENGTHS))
    columns = {k: x[order] for k, x in d4rl_columns(EPISODES).items() if k not in unmarked}
    path = save_npz(tmp_path / "a.npz", columns)
    with pytest.raises(UserError, match=r"not go on from the one before.* --frame_stack 1"):
        read_dataset(path, pixels=True, frame_stack=3)
    dataset = read_dataset(path, pixels=True, frame_stack=1)
    np.testing.assert_array_equal(
        dataset.stacks(dataset.transitions.observations)[:, 0], columns["observations"]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observations": lambda x: x / 255}, r"needs images of uint8.* float64 \(10, 12, 3\)"),
        (
            {"next_observations": lambda x: x / 255},
            r"next_observations of .* is float64, not uint8",
        ),
        ({"next_observations": lambda x: x[:, 1:]}, r"has shape \(25, 9, 12, 3\), where"),
        ({"rewards": lambda x: x[1:]}, "has 25 rows but 'rewards' has 24"),
        (
            dict.fromkeys(("observations", "next_observations"), lambda x: x.reshape(25, -1)),
            r"with a height and a width.* uint8 \(360,\)",
        ),
    ],
)
def test_what_is_no_image_is_refused(tmp_path, change, message):
    columns = {key: change.get(key, np.array)(x) for key, x in d4rl_columns(EPISODES).items()}
    with pytest.raises(UserError, match=message):
        read_dataset(save_npz(tmp_path / "a.npz", columns), pixels=True)


@pytest.mark.parametrize("damage", [cut_in_half, lambda path: flip_bit(path, 1000)])
def test_damaged_images_are_refused(tmp_path, damage):
    damage(path := save_npz(tmp_path / "a.npz", d4rl_columns(EPISODES)))
    with pytest.raises(UserError, match="damaged or cut short"):
        read_dataset(path, pixels=True)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (spec_with(((), (9, 9, 3))), r"\(8, 8, 3\), where an image of shape \(9, 9, 3\).*size 8"),
        (spec_with(((), (8, 8, 1))), "Give --nograyscale"),
        (spec_with((("a",), (8, 8, 3)), (("b",), (2,))), "length 2 as 'b' is needed"),
        (spec_with(((), (8, 8, 3)), stack=4), "stacks of 3, where 4"),
    ],
)
def test_images_must_be_like_the_environments(tmp_path, spec, message):
    path = save_npz(tmp_path / "a.npz", d4rl_columns(random_episodes((8, 8, 3))))
    with pytest.raises(UserError, match=message):
        preparation.transitions_for(read_dataset(path, pixels=True, frame_stack=3), spec, print)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Files with 12 MB of frames each, which as floats would take 8 or 24 times as much."""
    folder, episodes = tmp_path_factory.mktemp("large"), random_episodes((64, 64, 3), [99] * 10)
    save_npz(
        folder / "npz.npz", d4rl_columns([FORMS["joined_first"](stacked(x, 3)) for x in episodes])
    )
    save_hdf5(folder / "hdf5", d4rl_columns(episodes))
    space = spaces.Box(0, 255, (64, 64, 3), np.uint8)
    save_minari(folder / "minari", space, [(x, 99) for x in episodes])
    return folder


@pytest.mark.parametrize("name", ["npz.npz", "hdf5", "minari"])
def test_inspecting_takes_little_more_memory_than_the_frames(large, name, capsys):
    tracemalloc.start()
    try:
        inspect.main([str(large / name), "--json"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    summary = json.loads(capsys.readouterr().out)
    assert summary["images"] == {"observation": [64, 64, 3]}
    assert (summary["frames"], summary["frame_bytes"]) == (1000, 64 * 64 * 3)
    assert 1000 * 64 * 64 * 3 < summary["bytes"] < 1.01 * 1000 * 64 * 64 * 3
    assert peak < 2 * summary["bytes"]  # half of one copy as floats


@pytest.mark.parametrize("name", ["npz.npz", "hdf5", "minari"])
def test_frames_fit_where_floats_do_not(large, name, monkeypatch):
    monkeypatch.setattr(table, "free_bytes", lambda: 26_000_000)
    assert len(read_dataset(large / name, pixels=True).frames) == 1000
    with pytest.raises(UserError, match="Use --pixels, which keeps its images as bytes"):
        read_dataset(large / name)
    monkeypatch.setattr(table, "free_bytes", lambda: 24_000_000)
    with pytest.raises(UserError, match=r"rows takes 24,\d{3},\d{3} bytes"):
        read_dataset(large / name, pixels=True)
