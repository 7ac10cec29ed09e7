"""Hyperparameters that a launch finds in the task, or takes from `init_from`, refuse nothing."""

import json

import pytest

import jaxrl
from jaxrl.agents import CrossQ, DiscreteBC
from jaxrl.config import load_config
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.kept_defaults import with_kept_defaults
from jaxrl.storage.study_record import StudyRecord
from jaxrl.studies.planning import make_plan
from jaxrl.studies.study import load_study
from tests.studies.test_running import one_lane
from tests.support import OFFLINE, TINY, random_columns, save_npz, train
from tests.training.test_action_masks import MASKED


class OwnCrossQ(CrossQ):
    pass


class OwnMasking(DiscreteBC):
    needs_dataset = False

    def action_mask(self, observations):
        return observations > 0


def plan_a_task_at_a_time(folder, config, key, tasks):
    for task in tasks:
        study = load_study(config | {key: jaxrl.grid(task), "workers": 1}, {"save_dir": folder})
        make_plan(study, one_lane()).write(folder)
        for point in StudyRecord.read(folder).points:
            (folder / point.path / "seed_0").mkdir(exist_ok=True)  # as if it had begun
    configs = (json.loads(x.read_text()) for x in sorted(folder.glob("*/*/config.json")))
    return [x["hyperparameters"] for x in configs]


def test_a_study_takes_a_further_dataset_with_another_range_of_returns(folder, tmp_path):
    files = [save_npz(tmp_path / f"{n}.npz", random_columns(episodes=n)) for n in (4, 6)]
    config = OFFLINE | {"normalize_rewards": True}
    recorded = plan_a_task_at_a_time(folder, config, "dataset", files)
    assert [x["return_range"] for x in recorded] == [60, 100]


def test_a_study_takes_a_further_task_without_a_mask(folder):
    tasks = [{"strict": False, "where": where} for where in ("info", "nowhere")]
    recorded = plan_a_task_at_a_time(folder, TINY | MASKED, "env_kwargs", tasks)
    assert [x["action_mask"] for x in recorded] == [True, None]


def test_networks_that_were_trained_with_a_mask_go_on_with_it(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train(first, **MASKED, max_steps=0)
    train(second, **MASKED, max_steps=0, init_from=first)
    first.rename(tmp_path / "moved")
    train(second, **MASKED, max_steps=0, init_from=first)
    assert json.loads((second / "config.json").read_text())["spec"]["has_action_mask"]


@pytest.mark.parametrize(("edition", "bounds"), [(1, "squash"), (2, None)])
def test_a_subclass_reads_the_deviation_as_its_origin_did(folder, edition, bounds):
    train(folder, max_steps=0)
    stored = json.loads((folder / "config.json").read_text())
    stored |= {"algo": "crossq", "defaults_edition": edition}
    (folder / "config.json").write_text(json.dumps(stored))
    config = load_config({"algo": OwnCrossQ, "init_from": folder}, {})
    assert with_kept_defaults(config, [])[0].hyperparameters.get("log_std_bounds") == bounds


def test_an_agents_own_method_of_that_name_asks_for_no_mask():
    config = TINY | MASKED | {"algo": OwnMasking, "env_kwargs": {"strict": False}}
    assert not Experiment.create(load_config(config, {})).spec.has_action_mask
