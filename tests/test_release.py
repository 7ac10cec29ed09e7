"""An agent that was written for 0.1 keeps the names that 0.2 has given a meaning of its own."""

import json

import jax
import pytest

from jaxrl import UserError, grid, load_metrics, variants
from jaxrl.agents import DDPG, static
from jaxrl.config import SETTING_NAMES, load_config
from jaxrl.config.own_keys import NEWER_FLAGS, NEWER_KEYS
from jaxrl.launch.branch_changes import changes_from, in_words
from jaxrl.launch.experiment import Experiment
from jaxrl.storage.branch_record import ParentRecord
from jaxrl.storage.study_record import StudyRecord
from jaxrl.studies.placement import place
from jaxrl.studies.study import load_study
from jaxrl.studies.trunks import branch_config
from tests.support import ROOT, TINY, train


class ShiftField(DDPG):
    random_shift: int = static(2)


class ShiftConstant(DDPG):
    random_shift = 2


class ShiftMethod(DDPG):
    def random_shift(self):
        return 2


class ShiftFloat(DDPG):
    random_shift: float = 2.0


class Stacking(DDPG):
    frame_stack: int = static(1)


def experiment_of(name, **changes):
    return Experiment.create(load_config(TINY, {"algo": f"{__name__}:{name}"} | changes))


@pytest.mark.parametrize("name", ["ShiftField", "ShiftConstant", "ShiftMethod", "ShiftFloat"])
def test_an_agents_own_random_shift_needs_no_images(name):
    shift = experiment_of(name).beginning().agent.random_shift
    assert (shift() if name == "ShiftMethod" else shift) == 2


def test_an_agents_own_traced_random_shift_leaves_the_batch_alone():
    experiment = experiment_of("ShiftFloat")
    batch, key = experiment.spec.blank_batch(2), jax.random.key(0)

    @jax.jit
    def is_untouched(agent):
        return agent.augment_drawn_batch(batch, key) is batch

    assert is_untouched(experiment.agent)


def test_the_built_in_random_shift_still_needs_them():
    with pytest.raises(UserError, match="random_shift moves images"):
        experiment_of("Stacking", random_shift=2)


@pytest.mark.parametrize("frames", [3, 4], ids=["the flag's default", "another"])
def test_without_pixels_an_agents_own_field_gets_the_key_of_an_image_flag(frames):
    experiment = experiment_of("Stacking", frame_stack=frames)
    assert experiment.agent.frame_stack == frames
    stored = experiment.record(None, {}, [])
    del stored["settings"]["frame_stack"]  # which a folder of 0.1 lacks
    experiment.continuing(stored)
    with pytest.raises(UserError, match=f"frame_stack is 2 here but {frames} there"):
        experiment_of("Stacking", frame_stack=2).continuing(stored)


class Multitask(DDPG):
    tasks: int = static(1)
    layout: str = static("wide")
    sampler: str = static("langevin")
    callbacks: tuple[str, ...] = static(())


def test_an_agents_own_fields_get_the_keys_of_other_new_flags():
    own = {"tasks": 4, "layout": "narrow", "sampler": "gibbs", "callbacks": ("a", "b")}
    experiment = experiment_of("Multitask", **own)
    assert {name: getattr(experiment.agent, name) for name in own} == own
    assert experiment.settings == experiment_of("Multitask").settings
    assert experiment.identity()["sampler"] == "gibbs"
    stored = experiment.record(None, {}, [])
    stored["settings"] = {k: x for k, x in stored["settings"].items() if k not in NEWER_FLAGS}
    experiment.continuing(stored)
    with pytest.raises(UserError, match="tasks is 2 here but 4 there"):
        experiment_of("Multitask", **own | {"tasks": 2}).continuing(stored)


@pytest.mark.parametrize("word", ["no", "off", "false", "0"])
def test_pixels_that_are_switched_off_in_words_leave_an_agent_its_field(word):
    assert experiment_of("Stacking", pixels=word, frame_stack=4).agent.frame_stack == 4


# An agent with a field for every new key.
Clashing = type(
    "Clashing",
    (DDPG,),
    {"__annotations__": dict.fromkeys(NEWER_KEYS, int), "__module__": __name__}
    | {name: static(1) for name in NEWER_KEYS},
)
CLASHING = f"{__name__}:Clashing"


@pytest.mark.parametrize("name", sorted(NEWER_KEYS))
def test_any_new_key_sets_an_agents_field_of_that_name(name):
    config = load_config(TINY, {"algo": CLASHING, name: 7})
    assert config.hyperparameters[name] == 7
    assert config.settings == load_config(TINY, {"algo": CLASHING}).settings


@pytest.mark.parametrize("name", sorted(NEWER_KEYS))
def test_a_study_sweeps_such_a_field_as_a_method(name):
    points = load_study(TINY | {"algo": CLASHING, name: grid(2, 3)}, {}).points
    assert [x.method for x in points] == [f"{name}=2", f"{name}=3"]
    assert [x.config.hyperparameters[name] for x in points] == [2, 3]
    assert len({x.task for x in points}) == 1


def test_an_agents_own_tasks_name_methods_in_variants_and_beside_a_sweep_of_agents():
    sizes = variants(few={"tasks": 2}, many={"tasks": 9})
    points = load_study(TINY | {"algo": CLASHING, "size": sizes}, {}).points
    assert [x.method for x in points] == ["few", "many"]
    agents = grid(CLASHING, f"{__name__}:Multitask")
    points = load_study({"tasks": grid(2, 3)} | TINY | {"algo": agents}, {}).points
    assert len({x.method for x in points}) == 4


def test_a_study_tells_methods_apart_by_an_agents_own_tasks():
    points = load_study(TINY | {"algo": CLASHING, "tasks": grid(2, 3)}, {}).points
    identities = [Experiment.create(x.config).identity() for x in points]
    records, _ = place(points, identities, StudyRecord(), ROOT, by_name=False)
    assert records[0].method_identity != records[1].method_identity


def test_an_agent_with_a_field_for_every_new_key_trains_and_resumes(tmp_path):
    flags = {"algo": CLASHING, "log_interval": 10, "seeds": (0,)} | dict.fromkeys(NEWER_KEYS, 7)
    train(tmp_path, max_steps=10, **flags)
    train(tmp_path, max_steps=20, **flags)
    frame = load_metrics(tmp_path)
    assert frame["step"].max() == 20
    stored = json.loads((tmp_path / "config.json").read_text())["hyperparameters"]
    assert {stored[name] for name in NEWER_KEYS} == {7}


def test_an_agent_that_hides_a_flag_of_branching_is_not_branched():
    trunk = load_config(TINY, {"algo": CLASHING})
    with pytest.raises(UserError, match="has a hyperparameter branch_from, which hides the flag"):
        branch_config(trunk, "trunk", {"branch_step": 100})


def test_the_branches_of_a_study_keep_their_trunks_own_fields():
    trunk = load_config(TINY, {"algo": f"{__name__}:Multitask", "layout": "narrow"})
    branch = branch_config(trunk, "trunk", {"branch_step": 100, "tau": 0.1})
    assert branch.hyperparameters == trunk.hyperparameters | {"tau": 0.1}


def test_a_branch_names_a_change_to_an_agents_own_field():
    parent = ParentRecord.of(experiment_of("Multitask").record(None, {}, []))
    changes = changes_from(parent, experiment_of("Multitask", tasks=2))
    assert in_words(changes) == "config.tasks from 1 to 2"


def test_load_metrics_has_a_column_for_an_agents_own_field(tmp_path):
    short = {"algo": f"{__name__}:Multitask", "max_steps": 10, "log_interval": 10, "seeds": (0,)}
    for name in ("narrow", "wide"):
        train(tmp_path / name, layout=name, **short)
    frame = load_metrics(tmp_path / "narrow", tmp_path / "wide")
    assert list(frame["layout"].unique()) == ["narrow", "wide"]


def test_every_flag_that_is_new_gives_way_to_an_agents_field():
    released = json.loads((ROOT / "tests/fixtures/defaults_of_0.1.json").read_text())["settings"]
    assert set(SETTING_NAMES) - released.keys() == NEWER_FLAGS
