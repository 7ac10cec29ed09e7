"""Studies that train a trunk once, and sweep its branches."""

import shutil

import pytest

import jaxrl
from jaxrl import UserError, grid, variants
from jaxrl.storage.study_record import StudyRecord
from jaxrl.studies.study import load_study
from tests.support import TINY, assert_same_outcome, contents, train

RESET = {"reset": {"at_steps": [110]}}
STUDY = TINY | {
    "branch_step": 110,
    "branches": variants(same={}, reset={"interventions": RESET}, slow={"tau": grid(0.1, 0.2)}),
}


def point(study, method):
    return study / method / "tests.toys_Drift"


def test_branches_keep_their_trunks_task_and_add_to_its_name():
    changes = {"env_name": grid("tests.toys:Windy"), "interventions.redo.every_steps": 50}
    config = STUDY | {"tau": grid(0.1, 0.2), "branch_step": grid(50, 100), "branches": changes}
    points = load_study(config, {}).points
    assert [x.method for x in points[:3]] == [
        "tau=0.1, trunk",
        "tau=0.1, branch_step=50, tests.toys:Windy",
        "tau=0.1, branch_step=100, tests.toys:Windy",
    ]
    assert {x.task for x in points} == {"tests.toys:Drift"}
    assert [x.config.hyperparameters["tau"] for x in points] == [0.1] * 3 + [0.2] * 3
    assert points[0].config.settings.keep_steps == (50, 100)
    assert points[1].config.settings.interventions == {"redo": {"every_steps": 50}}


def test_a_dry_run_lists_the_branches_and_makes_nothing(tmp_path, capsys):
    jaxrl.run_study(STUDY, save_dir=tmp_path / "study", dry_run=True, timed=False)
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["reset", "tests.toys:Drift", "trunk", "110", "300"] in lines
    assert not (tmp_path / "study").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"branches": {"hidden_dims": (16,)}}, "cannot change hidden_dims"),
        ({"branch_step": 400}, "the trunk ends at step 300"),
        ({"branch_step": None}, "need a branch_step"),
        ({"branches": None}, "no effect without --branch_from"),
        ({"branches": grid(1, 2)}, "what each branch changes"),
        ({"branches": {"seeds": (5,)}}, "trunk has no seed 5"),
    ],
)
def test_a_mistaken_branch_is_refused_before_the_trunk_trains(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        jaxrl.run_study(STUDY | changes, save_dir=tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_one_command_trains_the_trunk_and_then_its_branches(tmp_path):
    study = tmp_path / "study"
    jaxrl.run_study(STUDY, save_dir=study, max_steps=200, branches="same")
    study = study.rename(tmp_path / "moved")
    assert {run.state for run in jaxrl.run_study(STUDY, save_dir=study)} == {"done"}
    assert_same_outcome(point(study, "trunk"), point(study, "same"))
    train(tmp_path / "straight", interventions=RESET)
    assert_same_outcome(tmp_path / "straight", point(study, "reset"))
    trunk, *branches = StudyRecord.read(study).points
    assert (trunk.trunk, len(branches)) == (None, 4)
    assert {(x.trunk, x.branch_step) for x in branches} == {(trunk.path, 110)}

    before = contents(point(study, "trunk"))
    jaxrl.run_study(STUDY, save_dir=study, branches="same", start_from_scratch=True)
    assert contents(point(study, "trunk")) == before
    assert [x.name for x in study.glob("previous/*/*")] == ["same"]
    with pytest.raises(UserError, match=r"trunk .* has passed step 150"):
        jaxrl.run_study(STUDY | {"branches": variants(late={"branch_step": 150})}, save_dir=study)


@pytest.mark.slow
def test_workers_wait_for_the_trunk(tmp_path):
    config = STUDY | {"branches": variants(same={}), "workers": 2, "vmap_width": None}
    runs = jaxrl.run_study(config, save_dir=tmp_path, retries=0)
    assert {run.state for run in runs} == {"done"}
    assert_same_outcome(point(tmp_path, "trunk"), point(tmp_path, "same"))


def test_a_sweep_from_a_folder_goes_on_after_that_is_deleted(tmp_path):
    train(tmp_path / "parent", keep_steps=110)
    copy = shutil.copytree(tmp_path / "parent", tmp_path / "copy")
    config = {"branch_from": str(copy), "branch_step": 110, "tau": grid(0.005, 0.1)}
    here = {"save_dir": tmp_path / "study", "workers": 0, "tqdm": False}
    jaxrl.run_study(config, max_steps=120, **here)
    shutil.rmtree(copy)
    jaxrl.run_study(config, **here)
    assert_same_outcome(tmp_path / "parent", point(tmp_path / "study", "tau=0.005"))


def test_a_swept_dotted_flag_adds_to_the_parents_dict(tmp_path):
    train(tmp_path / "parent", interventions=RESET, max_steps=110)
    flags = {
        "branch_from": str(tmp_path / "parent"),
        "branch_step": 110,
        "save_dir": tmp_path / "x",
    }
    swept = {"interventions.redo.every_steps": grid(10, 20)}
    found = [x.config.settings.interventions for x in load_study({}, flags | swept).points]
    assert [x["redo"] for x in found] == [{"every_steps": 10}, {"every_steps": 20}]
    assert all(x.keys() == {"redo", "reset"} for x in found)
    for point in load_study({"interventions": {}}, flags | swept).points:
        assert point.config.settings.interventions.keys() == {"redo"}
