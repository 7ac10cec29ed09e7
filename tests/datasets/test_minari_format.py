import inspect
import json
import shutil
import tomllib

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from packaging.requirements import Requirement

from jaxrl import Batch, UserError, cli
from jaxrl.datasets import read_dataset, write_minari
from tests.support import ROOT, cut_in_half

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Minari's, about authors


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "store"))
    return tmp_path / "store"


def create(dataset_id="toy/count-v0", **options):
    """Twelve episodes, so that HDF5 lists them out of order. Every third ends with no flag."""
    episodes = [
        EpisodeBuffer(
            observations={"b": np.full((3, 1), n, float), "a": np.arange(3)},
            actions=np.array([1, 2]),
            rewards=[n, 1.0],
            terminations=[False, n % 3 == 0],
            truncations=[False, n % 3 == 1],
            infos={},
        )
        for n in range(12)
    ]
    observations = spaces.Dict({"b": spaces.Box(0, 99, (1,), float), "a": spaces.Discrete(3)})
    options |= {"observation_space": observations, "action_space": spaces.Discrete(2, start=1)}
    return minari.create_dataset_from_buffers(dataset_id, episodes, **options).storage.data_path


def edit_metadata(folder, **changes):
    metadata = json.loads((folder / "metadata.json").read_text()) | changes
    kept = {key: value for key, value in metadata.items() if value is not None}
    (folder / "metadata.json").write_text(json.dumps(kept))


def test_by_id_or_by_folder():
    folder = create()
    for source in ("toy/count-v0", folder, folder.parent):
        dataset = read_dataset(source)
        assert dataset.returns.tolist() == list(range(1, 13))
        assert dataset.transitions.observations[20:22].tolist() == [[1, 0, 0, 10], [0, 1, 0, 10]]
        assert dataset.transitions.next_observations[21].tolist() == [0, 0, 1, 10]
        assert dataset.transitions.masks[1:6:2].tolist() == [0, 1, 1]
        assert (dataset.spec.first_action, dataset.reference_scores) == (1, None)


def test_reference_scores_run_to_100():
    create(env="CartPole-v1", ref_min_score=0.0, ref_max_score=13.0)
    summary = read_dataset("toy/count-v0").summary()
    assert (summary["normalized_score"], summary["env_name"]) == (50, "CartPole-v1")


def test_an_id_is_downloaded_once_and_the_output_stays_json(store, tmp_path, monkeypatch, capsys):
    remote, calls = shutil.move(create().parent, tmp_path / "remote"), []

    def download(dataset_id, force_download):
        print("Downloading")
        calls.append(dataset_id)
        shutil.copytree(remote, store / dataset_id)

    monkeypatch.setattr(minari, "download_dataset", download)
    for _ in range(2):
        assert cli.main(["inspect", "toy/count-v0", "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["episodes"] == 12
    assert calls == ["toy/count-v0"]


def test_a_failed_download_is_explained(monkeypatch):
    def download(*_, **__):
        raise ConnectionError("no route\nto anywhere")

    create()
    monkeypatch.setattr(minari, "download_dataset", download)
    with pytest.raises(UserError, match=r"could not download it \(ConnectionError: no route.*\)\."):
        read_dataset("mujoco/hopper/medium-v0")
    with pytest.raises(UserError, match="Did you mean 'toy/count-v0'"):
        read_dataset("toy/cuont-v0")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"total_steps": 10**12}, "declares 1,000,000,000,000 rows"),
        ({"total_episodes": 10**12}, "declares 1,000,000,000,000 rows"),
        ({"total_steps": 20}, "more than the 20 steps"),
        ({"total_episodes": 13}, "damaged"),
        ({"minari_version": "9.0.0"}, "does not support"),
        ({"action_space": None, "env_spec": '{"entry_point": "mine:make"}'}, "run 'mine:make'"),
    ],
)
def test_wrong_metadata_is_refused(changes, message):
    edit_metadata(create(), **changes)
    with pytest.raises(UserError, match=message):
        read_dataset("toy/count-v0")


def test_a_data_file_that_is_cut_or_given_alone_is_named():
    path = create() / "main_data.hdf5"
    with pytest.raises(UserError, match="Give the folder"):
        read_dataset(path)
    cut_in_half(path)
    with pytest.raises(UserError, match="toy/count-v0: it is damaged or cut short"):
        read_dataset("toy/count-v0")


def test_what_is_written_opens_in_minari_and_is_never_overwritten(store):
    env, path = gymnasium.make("Pendulum-v1"), np.arange(9.0).reshape(3, 3)
    episode = Batch(path[:2], [[2], [-1]], [1, 2], [1, 1], [0, 1], path[1:])
    inputs = ([episode], env.observation_space, env.action_space, "Pendulum-v1", env.spec)
    write_minari(store / "mine" / "swing-v1", *inputs)
    loaded = minari.load_dataset("mine/swing-v1")
    assert loaded[0].observations.tolist() == path.tolist()
    assert loaded[0].truncations.tolist() == [False, True]
    assert loaded.recover_environment().spec.id == "Pendulum-v1"
    assert list(minari.list_local_datasets()) == ["mine/swing-v1"]
    with pytest.raises(UserError, match="exists already"):
        write_minari(store / "mine" / "swing-v1", *inputs)


def test_the_oldest_minari_allowed_takes_what_we_pass():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (allowed,) = (x.specifier for x in map(Requirement, listed) if x.name == "minari")
    assert "jpeg_encoding" in inspect.signature(MinariStorage.new).parameters
    assert minari.__version__ in allowed
    assert "0.5.3" not in allowed  # the last release whose `new` lacks that argument


def with_text(observation_space, observations):
    episode = EpisodeBuffer(
        observations=observations,
        actions=np.array([0, 1]),
        rewards=[1.0, 2.0],
        terminations=[False, True],
        truncations=[False, False],
        infos={},
    )
    both = {"observation_space": observation_space, "action_space": spaces.Discrete(2)}
    minari.create_dataset_from_buffers("toy/text-v0", [episode], **both)
    return read_dataset("toy/text-v0")


def test_text_is_left_out_with_a_note():
    text, words = spaces.Text(9), ["go", "go", "stop"]
    inner = spaces.Tuple([text, spaces.Discrete(3)])
    dataset = with_text(
        spaces.Dict({"x": spaces.Box(0, 9, (1,), float), "mission": text, "hint": inner}),
        {"x": np.array([[5.0], [6], [7]]), "mission": words, "hint": (words, np.arange(3))},
    )
    assert dataset.transitions.observations.tolist() == [[1, 0, 0, 5], [0, 1, 0, 6]]
    assert [part.path for part in dataset.spec.observation_parts] == [("hint", 1), ("x",)]
    (note,) = dataset.notes
    assert note.endswith("left out of the observations: 'hint/0', 'mission'.")


def test_text_alone_is_refused():
    with pytest.raises(UserError, match="only text"):
        with_text(spaces.Text(9), ["go", "go", "stop"])


def test_an_interrupted_write_leaves_nothing(tmp_path):
    def episodes():
        yield Batch(np.zeros((1, 1)), [[0]], [0], [1], [1], np.zeros((1, 1)))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_minari(tmp_path / "new" / "data", episodes(), *[spaces.Box(-1, 1, (1,))] * 2)
    assert list((tmp_path / "new").iterdir()) == []
