"""Whatever is done to a file, its reader gives a result or a clear error, and changes nothing."""

import contextlib
import json
import shutil

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxrl
from jaxrl import UserError
from jaxrl.analysis.returns_file import read_returns
from jaxrl.datasets import read_dataset
from jaxrl.datasets.family import Family, Task
from jaxrl.envs.sokoban.level_text import read_walls
from jaxrl.storage.study_record import StudyRecord
from tests.envs.test_sokoban import TEXT
from tests.support import ROOT, random_columns

FIXTURE = ROOT / "tests" / "fixtures" / "format_1" / "online"
with_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
pieces = st.sampled_from(
    [b"", b"\n", b",", b'"', b"-", b"9e99", b"nan", b"null", b"[]", b"\0", b"\xff"]
)
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), pieces), min_size=1, max_size=3)


def edited(content, changes):
    for share, length, piece in changes:
        start = int(share * len(content))
        content = content[:start] + piece + content[start + length :]
    return content


def csv_text(columns, delimiter=","):
    vectors = {k: np.reshape(x, (len(x), -1)) for k, x in columns.items()}
    titles = [
        f"{k}_{i}" if x.shape[1] > 1 else k for k, x in vectors.items() for i in range(x.shape[1])
    ]
    rows = np.hstack(list(vectors.values()), dtype=float).tolist()
    return "\n".join(delimiter.join(map(str, row)) for row in [titles, *rows])


FAMILY = Family(env_name="a-b", tasks=[Task(parameters={"x": 1}, env_kwargs={}, discount=0.9)])
READERS = {
    "data.csv": (csv_text(random_columns(2, 3)), read_dataset),
    "0.txt": ("100 1.5\n200 -2.0\n300 7.0\n", read_returns),
    "levels.txt": (TEXT, lambda path: read_walls(str(path))),
    "family.json": (FAMILY.model_dump_json(), lambda path: Family.read(path.parent)),
    "study.json": (StudyRecord().model_dump_json(), lambda path: StudyRecord.read(path.parent)),
}


@pytest.mark.parametrize("name", READERS)
@with_files
@given(edits)
def test_edited_text_is_read_or_refused(tmp_path, name, changes):
    text, read = READERS[name]
    (tmp_path / name).write_bytes(content := edited(text.encode(), changes))
    with contextlib.suppress(UserError):
        assert read(tmp_path / name) is not None
    assert (tmp_path / name).read_bytes() == content


@with_files
@given(st.integers(1, 4), st.integers(2, 5), st.integers(0, 99), st.sampled_from(",;\t"))
def test_every_format_gives_the_same_transitions(tmp_path, episodes, length, seed, delimiter):
    columns = random_columns(episodes, length, seed=seed)
    np.savez(tmp_path / "data.npz", **columns)
    (tmp_path / "data.csv").write_text(csv_text(columns, delimiter))
    with h5py.File(tmp_path / "data.hdf5", "w") as file:
        file.update(columns)
    for kind in ("npz", "csv", "hdf5"):
        dataset = read_dataset(tmp_path / f"data.{kind}")
        assert dataset.lengths.tolist() == [length] * episodes
        for name in ("observations", "actions", "rewards", "next_observations"):
            assert (getattr(dataset.transitions, name) == np.float32(columns[name])).all()


def paths_in(content, depth=2):
    for key, value in content.items():
        yield (key,)
        if isinstance(value, dict) and depth > 1:
            yield from ((key, *path) for path in paths_in(value, depth - 1))


@pytest.mark.parametrize("wrong", [None, "text", [1], "absent"])
def test_a_folder_with_any_entry_of_its_config_spoilt_opens_or_is_refused(tmp_path, wrong):
    folder = shutil.copytree(FIXTURE, tmp_path / "copy")
    original = (folder / "config.json").read_text()
    for *outer, key in paths_in(json.loads(original)):
        config = json.loads(original)
        holder = config[outer[0]] if outer else config
        if wrong == "absent":
            del holder[key]
        else:
            holder[key] = wrong
        (folder / "config.json").write_text(json.dumps(config))
        with contextlib.suppress(UserError):
            assert jaxrl.load_policy(folder, 0).step == 60, key
        with contextlib.suppress(UserError):
            assert jaxrl.load_results(folder).values.shape[-1] == 2, key
