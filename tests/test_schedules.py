"""Schedules' values against closed forms, and the ways in which a config gives them."""

import math
import pickle

import jax
import numpy as np
import optax
import pytest

from jaxrl import UserError, choice, grid
from jaxrl.agents import make_agent
from jaxrl.analysis.tables import _shown
from jaxrl.config import load_config
from jaxrl.hyperparameters import at_clock
from jaxrl.schedules import LAST_COUNT, Clock, read_schedule
from jaxrl.studies.expansion import folder_name
from jaxrl.studies.study import load_study
from jaxrl.testing import check_functions
from jaxrl.training.schedule_table import looked_up, table_of

LINEAR = {"kind": "linear", "start": 3e-4, "end": 0, "steps": 1000}
COSINE = {"kind": "cosine", "start": 3e-4, "end": 3e-5, "updates": 800}
DECAY = {"kind": "geometric", "start": 10, "end": 3, "updates": 700}
PIECES = {"kind": "piecewise", "values": [0.1, 0.9, 0.3], "steps": [100, 300, 900]}
MANY = {"kind": "piecewise", "values": [n % 3 for n in range(11)], "steps": [*range(0, 1100, 100)]}
WARM_UP = {"values": [0, 1, 0.1], "steps": [0, 100, 900], "interpolation": ["linear", "cosine"]}
COUNTS = np.r_[np.arange(1200), 2**24 + 1, LAST_COUNT]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (LINEAR, optax.linear_schedule(3e-4, 0, 1000)),
        (COSINE, optax.cosine_decay_schedule(3e-4, 800, alpha=0.1)),
        (DECAY, lambda t: 10 * 0.3 ** np.minimum(t / 700, 1)),
        (
            DECAY | {"start": 0.997, "end": 0.97, "origin": 1},
            lambda t: 1 - 0.003 * 10 ** np.minimum(t / 700, 1),
        ),
        (PIECES, lambda t: np.interp(t, [100, 300, 900], [0.1, 0.9, 0.3])),
        (MANY, lambda t: np.interp(t, MANY["steps"], MANY["values"])),
        (
            PIECES | {"interpolation": "constant"},
            lambda t: np.select([t < 300, t < 900], [0.1, 0.9], 0.3),
        ),
        (PIECES | WARM_UP, optax.warmup_cosine_decay_schedule(0, 1, 100, 900, 0.1)),
    ],
    ids=["linear", "cosine", "decay", "about 1", "piecewise", "11 points", "constant", "warm-up"],
)
def test_the_host_and_the_table_agree_with_an_independent_formula(given, expected):
    value, wanted = read_schedule(given), np.asarray(expected(COUNTS))
    floats = (value, 0.7, math.inf)
    counts = (COUNTS, 0 * COUNTS) if "steps" in given else (0 * COUNTS, COUNTS)
    found = jax.jit(jax.vmap(lambda *x: looked_up(floats, table_of(floats), *x)))(*counts)
    for ours in ([value.curve.at(int(t)) for t in COUNTS], found[0]):
        np.testing.assert_allclose(ours, wanted, atol=5e-7 * wanted.max())
    assert found[0][-1] == np.float32(value.curve.values[-1])
    assert (found[1] == np.float32(0.7)).all()
    assert np.isposinf(found[2]).all()


def test_rounding_takes_no_value_out_of_its_range():
    floats = [read_schedule({"kind": "cosine", "start": 1, "end": 1e-12, "steps": 10**6})]
    assert looked_up(floats, table_of(floats), 10**6 - 1, 0)[0] > 0


def test_a_geometric_schedule_is_precise_where_it_is_tiny():
    floats = [read_schedule(DECAY | {"start": 1, "end": 1e-14})]
    assert looked_up(floats, table_of(floats), 0, 650)[0] == pytest.approx(1e-13, rel=1e-4, abs=0)


def test_an_agent_keeps_its_schedule_when_it_is_copied_or_recorded():
    agent = make_agent("sac", {"actor_lr": LINEAR, "target_entropy": PIECES | WARM_UP})
    copies = (pickle.loads(pickle.dumps(agent)), make_agent("sac", agent.as_dict()))
    for copy in (*copies, agent.replace(tau=0.1)):
        present = at_clock(copy, Clock(steps=500))
        assert (present.actor_lr, present.target_entropy) == pytest.approx((1.5e-4, 0.55))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"tau": LINEAR | {"end": 1.1}}, "schedule of tau: tau cannot be 1.1: .*between 0 and 1"),
        ({"tau": PIECES | {"values": [0, -1, 0]}}, "tau cannot be -1"),
        ({"tau": LINEAR | {"end": math.nan}}, "end cannot be nan"),
        ({"tau": LINEAR | {"end": True}}, "end cannot be True"),
        ({"tau": LINEAR | {"kind": "linaer"}}, "Did you mean 'linear'"),
        ({"tau": "{kind:linear,start:1,end:0,steps:9}"}, "quotes around all of it"),
        ({"tau": {"start": 1}}, "It needs a kind"),
        ({"tau": LINEAR | {"step": 5}}, "Did you mean 'steps'"),
        ({"tau": LINEAR | {"end": None}}, "It has no end"),
        ({"tau": LINEAR | {"updates": 5}}, "either steps or updates"),
        ({"tau": LINEAR | {"steps": None}}, "either steps or updates"),
        ({"tau": LINEAR | {"steps": 0}}, "steps cannot be 0"),
        ({"tau": LINEAR | {"steps": 2**31}}, "at most"),
        ({"tau": LINEAR | {"kind": "geometric"}}, "on one side of its origin, 0"),
        ({"tau": PIECES | {"steps": [0, 5, 5]}}, "must rise"),
        ({"tau": PIECES | {"steps": [0, 5]}}, "3 values and 2 steps"),
        ({"tau": PIECES | {"interpolation": ["linear"] * 3}}, "each of its 2 pieces"),
        ({"target_period": LINEAR}, "target_period cannot have a schedule"),
        ({"min_target": LINEAR | {"end": 2}, "max_target": 1}, "below max.*reach min_target 2"),
        (  # These two cross only between their points.
            {
                "min_target": LINEAR | {"kind": "cosine", "start": 0, "end": 1},
                "max_target": LINEAR | {"start": 0.01, "end": 1.01},
            },
            "min_target must be below",
        ),
    ],
)
def test_mistakes_are_refused_by_name(values, message):
    with pytest.raises(UserError, match=message):
        make_agent("dqn", values)


def test_schedules_with_one_count_need_only_fit_at_each_moment():
    low, high = LINEAR | {"start": 0, "end": 5}, LINEAR | {"start": 1, "end": 6}
    make_agent("dqn", {"min_target": low, "max_target": high})


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"actor_lr.end": "1e-5"}, LINEAR | {"end": 1e-5}),
        ({"actor_lr": "1e-3"}, 1e-3),
        ({"actor_lr": str(COSINE)}, COSINE),
        ({"actor_lr": str(COSINE), "actor_lr.restart": "true"}, COSINE | {"restart": True}),
        (
            {"actor_lr": '{"kind":"linear","start":3e-4,"end":0,"steps":1e3,"restart":false}'},
            LINEAR,
        ),
        (
            {"actor_lr.steps": "None", "actor_lr.updates": "7"},
            {"kind": "linear", "start": 3e-4, "end": 0, "updates": 7},
        ),
    ],
)
def test_flags_change_or_replace_a_schedule(flags, expected):
    config = load_config({"algo": "sac", "actor_lr": LINEAR}, flags)
    assert make_agent("sac", config.hyperparameters).as_dict()["actor_lr"] == expected


def test_an_option_of_a_number_is_refused_with_an_example():
    with pytest.raises(UserError, match="To give it a schedule, write all of it"):
        load_config("sac_default", {"actor_lr.end": "0"})


def test_a_study_names_its_schedules():
    def points(**values):
        return load_study({"algo": "sac", **values}, {}).points

    assert [folder_name(x.method) for x in points(tau=grid(0.1, LINEAR, PIECES))] == [
        "tau=0.1",
        "tau=linear_0.0003_to_0_in_1000_steps",
        "tau=piecewise_linear_0.1_to_0.9_to_0.3_at_100+300+900_steps",
    ]
    swept = points(tau=LINEAR | {"end": grid(0, 1e-5)})
    assert [x.method for x in swept] == ["tau.end=0", "tau.end=1e-05"]
    for point in points(tau=choice(LINEAR, COSINE), draws=3):
        assert point.config.hyperparameters["tau"] in (LINEAR, COSINE)


def test_a_users_own_dict_of_the_kind_linear_is_no_schedule():
    own = {"kind": "linear", "start": 1, "end": 0, "duration": 9}
    assert _shown(own) == str(own)
    (point,) = load_study({"algo": "sac", "x": choice({"kind": "linear"}), "draws": 1}, {}).points
    assert point.config.hyperparameters == {"kind": "linear"}  # a dict of keys to set together
    study = load_study({"algo": "sac", "own": {"kind": "linear", "slope": grid(1, 2)}}, {})
    assert [x.method for x in study.points] == ["slope=1", "slope=2"]


def test_the_check_of_an_agent_allows_rates_that_begin_at_zero():
    rising = LINEAR | {"start": 0, "end": 1e-3}
    check_functions(make_agent("bc", {"actor_lr": rising, "hidden_dims": (8,)}))
