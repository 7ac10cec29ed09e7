"""Where replay meets the rest: normalisation, notes, the memory estimate, and studies."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.callbacks.events import Logged
from jaxrl.config import load_config
from jaxrl.launch import caveats
from jaxrl.launch.experiment import Experiment
from jaxrl.launch.layout import local_site
from jaxrl.launch.planning import Target
from jaxrl.launch.value_watch import ValueWatch
from jaxrl.studies.expansion import folder_name
from jaxrl.studies.planning import make_plan
from jaxrl.studies.study import load_study
from jaxrl.system.machine import Machine
from tests import goal_toys
from tests.support import OFFLINE, TINY, assert_same_outcome, save_npz, train, train_offline
from tests.training.test_replay import HOVER

SITE = local_site(Machine(1, 2**34), workers=0, threads=1)
CUBE = HOVER | {"env_name": "tests.goal_toys:Paying", "env_kwargs": {"formula": "cube"}}


def experiment(config=TINY, **changes):
    return Experiment.create(load_config(config, changes))


def notes(config=TINY, **changes):
    return " ".join(caveats.of_training(experiment(config, **changes).beginning()))


def one_goal(path, reward):
    """Writes flights in `Hover` that all have the same goal, and never come near it."""
    observations = np.random.default_rng(0).uniform(-1, 0, (201, 9))
    observations[:, 3:6] = 0.9
    columns = {"observations": observations[:-1], "next_observations": observations[1:]}
    columns |= {"actions": observations[1:, 6:], "rewards": np.full(200, reward)}
    ends = {"terminals": np.zeros(200, bool), "timeouts": np.arange(200) % 20 == 19}
    return save_npz(path / "one_goal.npz", columns | ends)


def test_a_datasets_two_goals_are_standardised_alike(tmp_path):
    dataset = one_goal(tmp_path, -1.0)
    mean, scale = np.array(experiment(OFFLINE, dataset=dataset, **HOVER).spec.normalization)
    observations = np.load(dataset)["observations"]
    goals = np.r_[observations[:, :3], observations[:, 3:6]]
    np.testing.assert_allclose(mean, np.r_[goals.mean(0), goals.mean(0), mean[6:]], atol=1e-6)
    deviations = np.r_[goals.std(0), goals.std(0), observations[:, 6:].std(0)]
    np.testing.assert_allclose(scale, deviations + 1e-3, atol=1e-6)


@pytest.mark.parametrize("hindsight", [None, "future"])
def test_an_origin_whose_scaling_does_not_suit_hindsight_gets_a_note(tmp_path, folder, hindsight):
    settings = HOVER | {"hindsight": hindsight, "max_steps": 0, "eval_interval": 0}
    train_offline(folder, one_goal(tmp_path, -1.0), **settings)
    said = notes(algo="td3", init_from=folder, **HOVER)
    assert ("standardise desired_goal" in said) == (hindsight is None)


def test_values_that_hindsight_explains_are_not_called_impossible(tmp_path):
    watch = ValueWatch(experiment(OFFLINE, dataset=one_goal(tmp_path, 0.0), **CUBE))
    assert not watch.notes(Logged(0, {"step": 300, "q": 90}, ""))
    (note,) = watch.notes(Logged(0, {"step": 300, "q": 200}, ""))
    assert "explain 0 to 100" in note.text


def cube_outcome(achieved, desired):
    return abs(achieved - desired).max() < 0.45, False


def test_an_own_rule_that_mostly_pays_nothing_is_refused_with_a_reward_normalizer():
    with pytest.raises(UserError, match="0 until a goal is reached"):
        notes(goal_outcome=cube_outcome, reward_normalizer="return_std", **CUBE)


def test_a_rule_that_is_defined_anew_shares_no_compiled_code_with_the_old_one(monkeypatch):
    """A notebook's cell may be run again, for an environment that has changed too."""
    settings = CUBE | {"goal_outcome": "tests.goal_toys:flat_outcome"}
    flat = experiment(**settings | {"env_kwargs": {"formula": "flat"}}).make_env.goals
    monkeypatch.setattr(goal_toys, "flat_outcome", cube_outcome)
    cube = experiment(**settings).make_env.goals
    at_goal = jax.jit(lambda rule: rule(*np.zeros((2, 1, 3)))[0], static_argnums=0)
    assert [at_goal(x.rule).item() for x in (flat, cube)] == [0, 1]


@pytest.mark.slow
def test_a_worker_finds_an_own_rule_by_its_name(folder):
    own = {"goal_outcome": cube_outcome, "max_steps": 50, "eval_interval": 0, "env_workers": 1}
    assert np.isfinite(train(folder, workers=1, **CUBE, **own).curves("critic_loss")[1]).all()


def test_tasks_with_different_rules_leave_no_stack_half_empty(tmp_path):
    radii = {"env_kwargs": {"radius": jaxrl.grid(0.1, 0.2)}, "seeds": (0,), "vmap_width": None}
    study = load_study(TINY | HOVER | radii | {"save_dir": tmp_path}, {})
    jobs = make_plan(study, local_site(Machine(1, 2**34, "gpu", 1, 2**34), None, 1)).launch.jobs
    assert [job.width for job in jobs] == [1]


@pytest.mark.parametrize(("has_prefill", "rows"), [(False, 250), (True, 250 + 200)])
def test_priorities_count_in_the_memory_estimate(dataset, has_prefill, rows):
    def run_bytes(**changes):
        made = experiment(prefill=dataset if has_prefill else None, **changes)
        return Target("", made, None).size(SITE).run_bytes

    one_copy = (run_bytes(prioritized=True) - run_bytes()) / 2  # the other explains a NaN
    assert 4 * rows <= one_copy < 2 * 4 * rows


def test_rlpd_says_what_it_lacks_without_its_config(dataset):
    task = {"env_name": TINY["env_name"], "prefill": dataset, "hidden_dims": (8,)}
    said = notes(None, algo="rlpd", **task)
    assert "--prefill_share 0.5" in said
    assert "once in 20 steps" in said
    assert "once in 10 steps" in notes("rlpd_default", updates_per_step=2, **task)
    assert not notes("rlpd_default", **task)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "name", "values"),
    [
        ({"algo": "rebrac", "n_step": 3, "prioritized": True}, "critic_bc_weight", (1.0, 0.1)),
        ({"algo": "fql", "flow_steps": 2, "age_horizon": 30}, "alpha", (1.0, 0.1)),
        ({"algo": "rlpd", "num_critics": 3, "policy_delay": 2}, "prefill_share", (0.5, 0.25)),
    ],
)
def test_a_studys_point_trains_as_it_would_alone(tmp_path, dataset, own, name, values):
    """Each has two environments and overlap, and its buffer wraps. The run alone is resumed."""
    shared = {"prefill": dataset, "prefill_share": 0.5, "n_trajectories": 4, "seeds": (0,)}
    shared |= {"num_envs": 2, "overlap": True, "max_steps": 150, "eval_interval": 0} | own
    config = TINY | shared | {name: jaxrl.grid(*values), "save_dir": tmp_path / "study"}
    jaxrl.run_study(config)
    for steps in (137, 150):
        train(tmp_path / "alone", **shared | {name: values[1], "max_steps": steps})
    first, second = (
        next((tmp_path / "study" / folder_name(x.method)).iterdir())
        for x in load_study(config, {}).points
    )
    assert_same_outcome(tmp_path / "alone", second, seeds=[0])
    with pytest.raises(AssertionError):
        assert_same_outcome(first, second, seeds=[0])
