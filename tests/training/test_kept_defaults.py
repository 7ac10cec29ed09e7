"""The same command goes on with an old folder, although a default has changed since it began."""

import json
import pickle

import pytest
from ml_collections import ConfigDict

import jaxrl
from jaxrl import UserError
from jaxrl.agents import SAC, make_agent
from jaxrl.config import changed_defaults, load_config
from jaxrl.config.changed_defaults import EDITION, Change, NewDefault, first_defaults
from jaxrl.config.settings import Settings
from jaxrl.launch.description import as_json, defaults_of
from jaxrl.launch.kept_defaults import with_kept_defaults
from tests.studies.test_running import planned_here
from tests.support import ROOT, TINY, assert_same_outcome, train

CHANGES = (
    Change("SAC", "tau", 0.02, EDITION, "Targets moved too fast."),
    Change("Settings", "n_step", 2, EDITION, ""),
    Change("ShrinkPerturb", "keep", 0.25, EDITION, "It kept too little."),
)


@pytest.fixture(autouse=True)
def changes(monkeypatch):
    monkeypatch.setattr(changed_defaults, "CHANGES", (*changed_defaults.CHANGES, *CHANGES))


def make_old(folder, without=()):
    """Makes a folder's config.json that of an earlier edition."""
    stored = json.loads((folder / "config.json").read_text())
    del stored["defaults_edition"]
    for key in without:
        del stored["hyperparameters"][key]
    (folder / "config.json").write_text(json.dumps(stored))


def stored(hyperparameters=(), algo="sac", edition=1, **settings):
    return {
        "algo": algo,
        "hyperparameters": dict(hyperparameters),
        "settings": settings,
        "defaults_edition": edition,
    }


def kept(folders, **values):
    return with_kept_defaults(load_config({"algo": "sac"} | values, {}), folders)[0]


@pytest.mark.parametrize("without", [(), ("tau",)], ids=["recorded", "older than the key"])
def test_an_old_folder_goes_on_as_it_began(tmp_path, capsys, without):
    train(tmp_path / "whole", tau=0.02, n_step=1)
    train(tmp_path / "old", tau=0.02, n_step=1, max_steps=100)
    make_old(tmp_path / "old", without)
    with pytest.raises(UserError, match=r"tau is 0\.005 here but 0\.02 there"):
        train(tmp_path / "old", tau=SAC.tau)
    capsys.readouterr()
    train(tmp_path / "old", max_steps=200)
    assert capsys.readouterr().err.count("sac goes on with tau 0.02, the default when") == 1
    train(tmp_path / "old")
    assert_same_outcome(tmp_path / "old", tmp_path / "whole")


def test_networks_from_an_old_folder_bring_their_agents_defaults(tmp_path):
    train(tmp_path / "old", tau=0.02, max_steps=25)
    make_old(tmp_path / "old")
    for steps in (5, 10):
        train(tmp_path / "new", init_from=tmp_path / "old", max_steps=steps)
    assert jaxrl.load_policy(tmp_path / "new", 0).agent.tau == 0.02


def test_a_new_folder_that_chose_the_old_value_is_still_refused_without_it(tmp_path):
    train(tmp_path, tau=0.02, max_steps=0)
    with pytest.raises(UserError, match=r"tau is 0\.005 here but 0\.02 there"):
        train(tmp_path)


def test_settings_and_interventions_options_are_kept_unless_given():
    old = [stored(n_step=2, interventions={"a": {"kind": "shrink_perturb", "keep": 0.25}})]
    entries = {"a": {"kind": "shrink_perturb"}, "b": {"kind": "shrink_perturb", "keep": 0.5}}
    others = {"reset": {}, "off": None}
    settings = kept(old, interventions=entries | others).settings
    assert settings.n_step == 2
    assert settings.interventions == entries | others | {"a": entries["a"] | {"keep": 0.25}}
    assert kept(old, n_step=1).settings.n_step == 1


def test_a_value_that_the_folder_chose_is_not_taken_for_a_default():
    assert "tau" not in kept([stored({"tau": 0.1})]).hyperparameters
    assert "tau" not in kept([stored({"tau": 0.02}, algo="td3")]).hyperparameters


def test_a_change_holds_for_subclasses():
    assert kept([stored(algo="oac")], algo="oac").hyperparameters["tau"] == 0.02


def test_a_default_that_changed_twice_has_the_value_of_the_folders_edition(monkeypatch):
    twice = (Change("SAC", "tau", 0.03, 3, ""), Change("SAC", "tau", 0.02, 2, ""))
    monkeypatch.setattr(changed_defaults, "CHANGES", twice)
    assert kept([stored({"tau": 0.02}, edition=1)]).hyperparameters["tau"] == 0.02
    assert kept([stored({"tau": 0.03}, edition=2)]).hyperparameters["tau"] == 0.03
    assert first_defaults(SAC) == {"tau": 0.02}


def test_a_packaged_value_is_told_from_the_same_one_typed():
    packaged = ConfigDict({"value_reduction": NewDefault("mean", "min", EDITION, "Why.")})
    packaged = pickle.loads(pickle.dumps(jaxrl.read_config(packaged)))
    old = [stored({"value_reduction": "min"})]
    assert kept(old, **packaged).hyperparameters["value_reduction"] == "min"
    assert kept([], **packaged).hyperparameters["value_reduction"] == "mean"
    assert kept(old, value_reduction="mean").hyperparameters["value_reduction"] == "mean"


def test_an_old_study_knows_its_points_and_gives_new_tasks_the_same_values(tmp_path, capsys):
    def study(*limits):
        return TINY | {"env_name": "tests.toys:Clock", "env_kwargs": {"limit": jaxrl.grid(*limits)}}

    def recorded():
        configs = (json.loads(x.read_text()) for x in sorted(tmp_path.glob("*/*/config.json")))
        return [(x["hyperparameters"]["tau"], x["settings"]["n_step"]) for x in configs]

    planned_here(tmp_path, **study(3, 4), tau=0.02, n_step=2)
    for path in tmp_path.glob("*/*/config.json"):
        make_old(path.parent)
    planned_here(tmp_path, **study(3, 4, 5))
    assert recorded() == [(0.02, 2)] * 3
    assert capsys.readouterr().err.count("goes on with tau") == 1


def test_in_a_study_an_old_origin_gives_its_defaults_only_to_its_own_points(tmp_path):
    train(tmp_path / "old", tau=0.02, max_steps=0)
    make_old(tmp_path / "old")
    starts = jaxrl.variants(anew={}, tuned={"init_from": str(tmp_path / "old")})
    for _ in range(2):
        planned_here(tmp_path / "study", **TINY, start=starts)
        configs = (
            json.loads(x.read_text()) for x in sorted(tmp_path.glob("study/*/*/config.json"))
        )
        assert [x["hyperparameters"]["tau"] for x in configs] == [0.005, 0.02]


def test_each_packaged_config_still_resumes_a_folder_of_the_first_release(monkeypatch):
    """A changed default that is missing from the table fails here."""
    monkeypatch.undo()
    released = json.loads((ROOT / "tests/fixtures/defaults_of_0.1.json").read_text())
    for name, then in released["configs"].items():
        needs = {key: x for key, x in then["settings"].items() if key in ("dataset", "family")}
        config = with_kept_defaults(load_config(name, needs), [then])[0]
        agent = make_agent(config.algo, config.hyperparameters)
        now = as_json(agent.as_dict() | vars(config.settings))
        recorded = released["settings"] | then["settings"] | then["hyperparameters"]
        then = defaults_of(type(agent), Settings) | recorded
        assert {key: x for key, x in now.items() if x != then[key]} == {}, name
