"""Finding a dataset, telling its format, and refusing files that are damaged or too large."""

import io
import json
import os
import subprocess
import sys
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jaxrl import UserError, cli
from jaxrl.datasets import read_dataset, table
from tests.datasets.test_validation import CLEAN, content, save_hdf5
from tests.support import ROOT, cut_in_half, random_columns, save_npz

both_formats = pytest.mark.parametrize("save", [save_npz, save_hdf5])


@both_formats
def test_the_format_comes_from_the_content(tmp_path, save):
    path = save(tmp_path / "a.npz", CLEAN)
    expected = content(read_dataset(path))
    assert content(read_dataset(path.rename(tmp_path / "my data.csv"))) == expected


@both_formats
def test_a_file_cut_in_half_is_named(tmp_path, save):
    cut_in_half(save(tmp_path / "half.npz", random_columns()))
    with pytest.raises(UserError, match=r"half\.npz: it is damaged or cut short"):
        read_dataset(tmp_path / "half.npz")


@pytest.mark.parametrize(
    ("bytes_", "message"),
    [
        (b"Dear reader,\nthis is no dataset.\n", "not HDF5, not npz, and not CSV"),
        (b"", "it is empty"),
        (b"\x80\x04\x95", "a pickle"),
        (b"\x93NUMPY\x01\x00", "single .npy array"),
        (bytes(range(256)) * 9, "not HDF5"),
    ],
    ids=["text", "empty", "pickle", "npy", "binary"],
)
def test_other_files_get_one_line(tmp_path, capsys, bytes_, message):
    (tmp_path / "data.hdf5").write_bytes(bytes_)
    assert cli.main(["inspect", str(tmp_path / "data.hdf5")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "data.hdf5" in line
    assert message in line


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("key", ["rewards", "infos"])
def test_objects_are_never_unpickled(tmp_path, key):
    objects = np.array([MakesAFolder(tmp_path / "ran")] * 5)
    with pytest.raises(UserError, match=rf"objects\.npz: '{key}' holds pickled objects"):
        read_dataset(save_npz(tmp_path / "objects.npz", CLEAN | {key: objects}))
    assert not (tmp_path / "ran").exists()


def test_missing_columns_and_paths_are_named(tmp_path):
    path = save_npz(tmp_path / "data.npz", {"obs": [1], "rewards": [1], "torques": [1]})
    with pytest.raises(UserError, match=r"no actions, under any of .* 'torques'"):
        read_dataset(path)
    with pytest.raises(UserError, match=r"Did you mean '.*/data\.npz'"):
        read_dataset(tmp_path / "dat.npz")
    path.unlink()
    with pytest.raises(UserError, match="a folder, but not Minari's"):
        read_dataset(tmp_path)


def declare_npz(path, rows, width):
    with zipfile.ZipFile(path, "w") as archive:
        for key, shape in {"obs": (rows, width), "action": (rows,), "reward": (rows,)}.items():
            header = io.BytesIO()
            fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(header, fields)
            archive.writestr(f"{key}.npy", header.getvalue())


def declare_hdf5(path, rows, width):
    with h5py.File(path, "w") as file:
        for key, shape in {"obs": (rows, width), "action": (rows,), "reward": (rows,)}.items():
            file.create_dataset(key, shape, "f4", chunks=True)


@pytest.mark.parametrize("declare", [declare_npz, declare_hdf5])
@pytest.mark.parametrize(
    ("rows", "width", "message"),
    [(10**10, 1, "declares 10,000,000,000 rows"), (10**6, 10**8, "GiB are free")],
)
def test_a_tiny_file_that_declares_too_much_is_not_read(tmp_path, declare, rows, width, message):
    declare(tmp_path / "huge", rows, width)
    assert (tmp_path / "huge").stat().st_size < 10_000
    with pytest.raises(UserError, match=message):
        read_dataset(tmp_path / "huge")


def test_a_csv_that_memory_cannot_hold_is_not_read(tmp_path, monkeypatch):
    (tmp_path / "data.csv").write_text("obs,action,reward\n" + "x,y,z\n" * 1000)
    monkeypatch.setattr(table, "free_bytes", lambda: 10_000)
    with pytest.raises(UserError, match="loading its 1,000 rows takes"):
        read_dataset(tmp_path / "data.csv")


@both_formats
def test_reading_stays_within_the_memory_that_was_checked(tmp_path, save):
    columns = random_columns(episodes=2000, length=100)
    path = save(tmp_path / "data.npz", columns)
    read_dataset(path)
    tracemalloc.start()
    dataset = read_dataset(path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < table.COPIES_WHILE_LOADING * dataset.summary()["bytes"]


@pytest.mark.parametrize(
    ("name", "scores"),
    [
        ("hopper_medium_replay-v2.hdf5", (-20.272305, 3234.3)),
        ("halfcheetah-medium-v2.hdf5", (-280.178953, 12135.0)),
        ("ant_hill.hdf5", None),
        ("pendulum_expert.hdf5", None),
    ],
)
def test_only_d4rl_files_get_d4rl_scores(tmp_path, name, scores):
    dataset = read_dataset(save_hdf5(tmp_path / name, CLEAN))
    assert dataset.reference_scores == scores
    assert ("normalized_score" in dataset.summary()) == bool(scores)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(position=st.integers(0, 10**6), bit=st.integers(0, 7))
def test_a_flipped_bit_in_an_npz_changes_nothing_or_is_refused(tmp_path, position, bit):
    path = save_npz(tmp_path / "data.npz", CLEAN)
    expected, raw = content(read_dataset(path)), bytearray(path.read_bytes())
    raw[position % raw.index(b"PK\x01\x02")] ^= 1 << bit  # the directory has no checksum
    path.write_bytes(raw)
    try:
        assert content(read_dataset(path)) == expected
    except UserError:
        return


@pytest.mark.parametrize(("first_ends", "deviations"), [(0, []), (1, ["1.000"])])
def test_inspect_gives_one_episode_no_deviation(tmp_path, capsys, first_ends, deviations):
    path = tmp_path / "data.csv"
    path.write_text(f"obs,action,reward,terminal\n0,0,1,{first_ends}\n1,0,3,1\n")
    assert cli.main(["inspect", str(path)]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [x.split()[-1] for x in lines if x.startswith("std return")] == deviations


def test_inspect_prints_json_without_importing_jax(tmp_path):
    path = save_npz(tmp_path / "data.npz", CLEAN)
    command = [sys.executable, "-X", "importtime", "-m", "jaxrl", "inspect", path, "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    expected = {"transitions": 4, "episodes": 2, "terminals": 1, "mean_return": 7.5}
    assert expected.items() <= json.loads(done.stdout).items()
    assert "jax" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
