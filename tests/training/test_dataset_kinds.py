"""Training on data that have no rewards, whole actions, a layout, or an environment to score in."""

import dataclasses
import json

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec, WrapperSpec

import jaxrl
from jaxrl import Batch, UserError, cli
from jaxrl.config import load_config
from jaxrl.datasets import read_dataset, write_minari
from jaxrl.launch.experiment import Experiment
from tests.datasets.test_layouts import without
from tests.datasets.test_minari_format import edit_metadata
from tests.support import (
    OFFLINE,
    assert_same_outcome,
    random_columns,
    save_npz,
    train,
    train_offline,
)
from tests.toys import Drift

pytestmark = pytest.mark.filterwarnings("ignore:.*The obs returned by")  # Drift's are float64


class Paying(Drift):
    """Pays `pay` at each step, and never ends by itself."""

    def __init__(self, pay=5.0):
        super().__init__()
        self.pay = pay

    def step(self, action):
        return super().step(action)[0], self.pay, False, False, {}


PAYING = EnvSpec("Paying-v0", f"{__name__}:Paying", max_episode_steps=4, kwargs={"pay": 5.0})
SCORED = dataclasses.replace(PAYING, max_episode_steps=10, kwargs={"pay": 1.0})


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, PAYING.id, PAYING)


def experiment(dataset, like=None, **changes):
    return Experiment.create(load_config(OFFLINE, {"dataset": str(dataset), **changes}), like)


def minari_data(folder, recorded=PAYING, scored=SCORED):
    """A dataset in whose evaluation environment a return of 10 scores 100."""
    rows = np.random.default_rng(0).uniform(-1, 1, (4, 2))
    episode = Batch(rows, rows, np.full(4, 5.0), np.ones(4), np.zeros(4), rows)
    spaces = (Drift.observation_space, Drift.action_space)
    path = write_minari(folder / "data-v0", [episode] * 2, *spaces, env_spec=recorded)
    stored = scored and scored.to_json()
    edit_metadata(path / "data", eval_env_spec=stored, ref_min_score=0.0, ref_max_score=10.0)
    return path


def last_row(folder):
    rows = map(json.loads, (folder / "seed_0" / "metrics.jsonl").read_text().splitlines())
    return [row for row in rows if "return" in row][-1]


def make_old(folder):
    """Makes a folder's config.json as it was before these settings."""
    stored = json.loads((folder / "config.json").read_text())
    del stored["defaults_edition"], stored["settings"]["layout"], stored["settings"]["dataset_env"]
    (folder / "config.json").write_text(json.dumps(stored))


def test_the_datasets_evaluation_environment_applies(tmp_path, capsys):
    data, run = minari_data(tmp_path), tmp_path / "run"
    for steps in (100, 200):  # the second launch resumes
        train_offline(run, data, env_name="Paying-v0", max_steps=steps)
        assert {"step": steps, "return": 10, "normalized_score": 100}.items() <= last_row(
            run
        ).items()
    assert "evaluated with {'pay': 1.0, 'max_episode_steps': 10}" in capsys.readouterr().err
    assert cli.main(["evaluate", str(run), "--episodes=1", "--seeds=0"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:3] == ["0", "200", "10"]
    assert "normalized_score" not in read_dataset(data).summary()


def test_without_one_the_scores_hold_for_the_recording_environment(tmp_path):
    made = experiment(minari_data(tmp_path, SCORED, None), env_name="Paying-v0")
    assert made.settings.env_kwargs == {"pay": 1.0, "max_episode_steps": 10}
    assert (made.time_limit, made.data.reference_scores) == (10, (0, 10))


def test_an_environment_as_registered_gets_no_note(tmp_path, capsys):
    made = experiment(minari_data(tmp_path, SCORED, PAYING), env_name="Paying-v0")
    assert (made.settings.env_kwargs, made.data.reference_scores) == (None, (0, 10))
    assert not capsys.readouterr().err


FOREIGN = WrapperSpec("Mine", "no_such_module:Mine", {})


@pytest.mark.parametrize(
    ("changes", "scored", "cause"),
    [
        ({"env_name": "tests.toys:Drift"}, SCORED, "--env_name is not that id"),
        ({"env_kwargs": {"pay": 2.0}}, SCORED, "does not have its arguments {'pay': 1.0}"),
        ({"max_episode_steps": 9}, SCORED, "--max_episode_steps may cut"),
        ({"dataset_env": False}, SCORED, "now known to be wrong"),
        ({}, dataclasses.replace(SCORED, additional_wrappers=(FOREIGN,)), "['Mine'] are code"),
    ],
)
def test_another_environment_gets_no_normalised_score(tmp_path, capsys, changes, scored, cause):
    data = minari_data(tmp_path, scored=scored)
    assert experiment(data, **{"env_name": "Paying-v0"} | changes).data.reference_scores is None
    said = capsys.readouterr().err
    assert "has an evaluation environment of its own, 'Paying-v0'" in said
    assert cause in said


def test_the_stored_entry_point_is_never_run(tmp_path):
    scored = dataclasses.replace(SCORED, entry_point="no_such_module:Env")
    assert experiment(minari_data(tmp_path, scored=scored), env_name="Paying-v0").time_limit == 10


def test_an_old_folder_keeps_its_evaluation(tmp_path, capsys):
    data, run = minari_data(tmp_path), tmp_path / "run"
    train_offline(run, data, env_name="Paying-v0", max_steps=100, dataset_env=False)
    make_old(run)
    capsys.readouterr()
    train_offline(run, data, env_name="Paying-v0", max_steps=200)
    assert (last_row(run)["return"], "normalized_score" in last_row(run)) == (20, False)
    assert "now known to be wrong" in capsys.readouterr().err


@pytest.mark.parametrize("is_plain", [False, True])
def test_an_old_folder_keeps_its_reading(tmp_path, capsys, is_plain):
    columns = random_columns() | ({} if is_plain else {"valids": np.arange(200) % 20 < 19})
    data = save_npz(tmp_path / "data.npz", columns)
    train_offline(tmp_path / "whole", data, layout="plain", max_steps=200)
    train_offline(tmp_path / "old", data, layout="plain", max_steps=100)
    make_old(tmp_path / "old")
    capsys.readouterr()
    train_offline(tmp_path / "old", data, max_steps=200)
    assert ("layout" in capsys.readouterr().err) != is_plain
    assert_same_outcome(tmp_path / "old", tmp_path / "whole")
    assert experiment(data).data.description["transitions"] == (200 if is_plain else 190)


def test_only_behaviour_cloning_does_without_rewards(tmp_path, capsys):
    paid = save_npz(tmp_path / "paid.npz", random_columns())
    unpaid = save_npz(tmp_path / "unpaid.npz", without(random_columns(), "rewards"))
    for data in (paid, unpaid):
        train_offline(tmp_path / data.stem, data, algo="bc", max_steps=100)
    observations = random_columns()["observations"]
    first, second = (jaxrl.load_policy(tmp_path / x, 0)(observations) for x in ("paid", "unpaid"))
    assert first.tolist() == second.tolist()

    message = r"td3_bc needs rewards, but .*unpaid\.npz has none.*: bc, discrete_bc\."
    for like in (None, experiment(unpaid, algo="bc")):  # a study shares its points' data
        with pytest.raises(UserError, match=message):
            experiment(unpaid, like)
    with pytest.raises(UserError, match=message):
        experiment(paid, validation_dataset=str(unpaid))
    with pytest.raises(UserError, match="needs rewards"):
        train(tmp_path / "online", prefill=unpaid)

    capsys.readouterr()
    assert cli.main(["inspect", str(unpaid), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["episodes"], summary["mean_return"]) == (10, None)


@pytest.mark.parametrize(
    ("is_whole", "algo", "is_noted"),
    [(True, "td3_bc", True), (True, "discrete_bc", False), (False, "td3_bc", False)],
)
def test_whole_actions_are_noted_for_a_continuous_agent(tmp_path, capsys, is_whole, algo, is_noted):
    data = save_npz(tmp_path / "data.npz", random_columns(discrete=is_whole))
    made, said = experiment(data, algo=algo, env_name=None), capsys.readouterr().err
    assert made.spec.is_discrete == (algo == "discrete_bc")
    assert ("all whole numbers, from 0 to 2" in said) == is_noted
    assert ("discrete_cql or discrete_bc" in said) == is_noted
