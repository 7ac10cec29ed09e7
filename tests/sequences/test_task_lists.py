"""How `--tasks` is read, and what is refused before training."""

import pytest

from jaxrl import UserError
from jaxrl.config import load_config, task_of
from jaxrl.config.sequences import environment_of, require_same_past, task_names
from jaxrl.config.sweeps import grid
from jaxrl.launch.experiment import Experiment
from jaxrl.studies.expansion import expand
from tests.sequence_toys import Marked
from tests.support import TINY, train


def settings_of(config=None, **flags):
    return vars(load_config({"algo": "sac", **(config or {})}, flags).settings)


def environments(settings):
    return [tuple(environment_of(settings, task).values()) for task in settings["tasks"]]


def test_names_on_the_command_line():
    settings = settings_of(tasks="walker-stand, walker-walk,walker-stand", steps_per_task="1e3")
    assert task_names(settings) == ["walker-stand", "walker-walk", "walker-stand"]
    assert (settings["max_steps"], settings["env_name"]) == (3000, "walker-stand")
    assert settings["switch_clears"] == ("buffer", "optimizer")


def test_arguments_go_on_top_of_the_shared_ones():
    tasks = "g=1e+1,goal=(1,2)+m=3,Other-v0+level=hard"
    settings = settings_of(tasks=tasks, steps_per_task=5, env_name="A-v0", env_kwargs={"m": 1})
    assert task_names(settings) == ["g=10.0", "goal=(1,2)+m=3", "Other-v0+level=hard"]
    assert environments(settings) == [
        ("A-v0", {"m": 1, "g": 10.0}),
        ("A-v0", {"m": 3, "goal": (1, 2)}),
        ("Other-v0", {"m": 1, "level": "hard"}),
    ]


def test_dicts_classes_and_their_text_and_stored_forms_agree():
    tasks = [{"name": "moon", "env_kwargs": {"g": 1.6}}, {}, "tests.sequence_toys:Marked"]
    first = settings_of({"tasks": [*tasks[:2], Marked], "steps_per_task": 5, "env_name": "A-v0"})
    assert task_names(first) == ["moon", "A-v0", "tests.sequence_toys:Marked"]
    assert settings_of(tasks=repr(tasks), steps_per_task=5, env_name="A-v0") == first
    assert settings_of(first) == first


@pytest.mark.parametrize(
    ("given", "meant"),
    [("none", ()), ((), ()), ("normalisers,buffer", ("buffer", "normalizers"))],
)
def test_what_a_switch_clears(given, meant):
    assert settings_of(tasks="a", steps_per_task=5, switch_clears=given)["switch_clears"] == meant


def test_tasks_as_flags_displace_the_max_steps_of_a_config():
    assert settings_of({"max_steps": 7}, tasks="a,b", steps_per_task=5)["max_steps"] == 10
    assert settings_of(tasks="a,b", steps_per_task=5, max_steps=7)["max_steps"] == 7


def test_adding_tasks_keeps_the_default_folder():
    configs = (load_config(None, {"tasks": x, "steps_per_task": 5}) for x in ("a,b", "a,b,c"))
    assert len({task_of(config.settings) for config in configs}) == 1


def test_a_study_names_each_sequence():
    sweeps = {"tasks": grid(["g=1", "g=2"], "a,b"), "switch_clears": grid("buffer", "none")}
    points = expand({"algo": "sac", "steps_per_task": 5, **sweeps}, {}, None, 0)
    assert {x.task for x in points} == {"g=1 then g=2", "a then b"}
    assert {x.method for x in points} == {"switch_clears=buffer", "switch_clears=none"}


MARKED = "tests.sequence_toys:Marked"
GOALS = {"env_name": "tests.goal_toys:Paying", "hindsight": "final", "max_episode_steps": 20}
MISTAKES = [
    ({"steps_per_task": None}, "tasks needs --steps_per_task"),
    ({"tasks": None}, "steps_per_task has no effect without --tasks"),
    ({"tasks": []}, "tasks cannot be empty"),
    ({"tasks": "a,,b"}, "A task cannot be ''"),
    ({"tasks": "[a, b]"}, "with quotes around text"),
    ({"tasks": "g=1+g=2"}, "Cannot read the task"),
    ({"tasks": {"a", "b"}}, "cannot be sets"),
    ({"tasks": [{"env_kwarg": {}}]}, "Did you mean 'env_kwargs'"),
    ({"tasks": [{"name": "x"}, {"name": "x", "env_name": "y"}]}, "different tasks are named 'x'"),
    ({"tasks": f"{MARKED},Pendulm-v1"}, "In the task Pendulm-v1: .* Did you mean 'Pendulum-v1'"),
    ({"tasks": f"{MARKED},Pendulum-v1"}, f"Pendulum-v1 has 3 observed .* but {MARKED} has 2"),
    ({"tasks": f"{MARKED},tests.sequence_toys:Reordered"}, r"Reordered has .* as \(2, 1\)"),
    ({"tasks": f"{MARKED},tests.jax_toys:JaxDrift"}, "JaxDrift is written in JAX"),
    ({"tasks": "formula=dense,formula=cube", **GOALS}, "one rule in all tasks"),
    ({"max_steps": 61}, "2 tasks of 30 steps end at step 60"),
    ({"switch_clears": "bufer"}, "Did you mean 'buffer'"),
    ({"switch_clears": "none", "switch_warm_up": 3}, "no effect unless --switch_clears has buffer"),
    ({"start_training": 31}, "start_training is 31, so a task of 30 steps would end"),
    ({"switch_warm_up": 31}, "switch_warm_up is 31"),
    ({"steps_per_epoch": 4}, "must be a multiple of steps_per_epoch"),
]


@pytest.mark.parametrize(("changes", "message"), MISTAKES)
def test_mistakes_are_refused_before_any_folder_is_made(folder, changes, message):
    with pytest.raises(UserError, match=message):
        train(folder, **{"tasks": f"{MARKED},{TINY['env_name']}", "steps_per_task": 30} | changes)
    assert not folder.exists()


def test_the_resets_flag_counts_updates_around_the_pauses():
    flags = {"tasks": [{}] * 4, "steps_per_task": 30, "resets": True, "reset_interval": 7}
    experiment = Experiment.create(load_config(TINY, flags | {"eval_interval": 0}))
    (entry,), steps = experiment.plan.scheduled.values(), [0]
    for _ in range(4):
        steps.append(entry.schedule.next_after(steps[-1], experiment.regime.updates_by))
    with_updates = [step for step in range(1, 121) if (step - 1) % 30 + 1 >= 20]
    assert steps[1:] == with_updates[7::8][:4]


def test_offline_training_has_no_tasks():
    with pytest.raises(UserError, match="is for online training"):
        settings_of(dataset="data.npz", tasks="a,b", steps_per_task=5)


@pytest.mark.parametrize(
    ("changes", "last_step", "message"),
    [
        ({"steps_per_task": 12}, 9, "would move a switch"),
        ({"switch_clears": "none"}, 10, "cannot change after the first switch"),
        ({"tasks": "a,c,c"}, 10, "must begin with the parent's a, b,"),
        ({"tasks": "b,c"}, 0, "must begin with the parent's a,"),
        ({"tasks": ["a", {"name": "b", "env_name": "c"}]}, 10, "must begin with the parent's a, b"),
    ],
)
def test_other_settings_may_change_only_the_switches_to_come(changes, last_step, message):
    usual = {"tasks": "a,b,c", "steps_per_task": 10}
    before, after = settings_of(**usual), settings_of(**usual | changes)
    require_same_past(before, after, last_step)
    with pytest.raises(UserError, match=message):
        require_same_past(before, after, last_step + 1)
