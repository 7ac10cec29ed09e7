"""Priming and long epochs can be stopped, and give the same bits however they are cut up."""

import dataclasses
import signal
import types

import pytest

import jaxrl
from jaxrl.plasticity.schedules import NEVER
from jaxrl.training import long_steps
from jaxrl.training.steppers import base
from tests.support import assert_same_outcome, saved_step, train
from tests.training.test_fast_path import REGIME

# The buffer is full, and a reset follows step 39. Both must be taken back with step 40.
EPOCHS = {
    "steps_per_epoch": 20,
    "updates_per_epoch": 150,
    "max_steps": 60,
    "eval_interval": 60,
    "log_interval": 20,
    "replay_buffer_size": 30,
    "interventions": {"reset": {"at_steps": [39]}},
}
PRIMING = {"priming_updates": 300, "max_steps": 60, "eval_interval": 60, "log_interval": 20}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "update", "step_saved"),
    [
        (PRIMING, 0, 19),
        (EPOCHS | {"prioritized": True}, 150, 39),
        (EPOCHS | {"overlap": True}, 150, 39),
        (EPOCHS | {"env_name": "tests.jax_toys:JaxDrift"}, 150, 39),
    ],
    ids=["priming", "epochs", "overlap", "in JAX"],
)
def test_a_stop_amid_the_updates(tmp_path, monkeypatch, settings, update, step_saved):
    def signalling(learners, *, start, **shared):
        starts.append(start)
        if start == update:
            signal.raise_signal(signal.SIGTERM)
        return learn_some(learners, start=start, **shared)

    learn_some, starts, stopped = long_steps.learn_some, [], tmp_path / "stopped"
    with monkeypatch.context() as patch:
        patch.setattr(long_steps, "learn_some", signalling)
        patch.setattr(base.Pace, "begin", lambda self, step, until: min(step + 7, until))
        with pytest.raises(jaxrl.Interrupted):
            train(stopped, **settings)
    assert (starts[-1], saved_step(stopped, 0)) == (update, step_saved)
    train(stopped, **settings)
    monkeypatch.setattr(long_steps, "MOST_UPDATES_AT_ONCE", 10**6)
    train(tmp_path / "in one call", **settings)
    assert_same_outcome(stopped, tmp_path / "in one call")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"updates_per_epoch": 128}, [NEVER] * 4),
        ({"priming_updates": 128}, [20, 20, NEVER, NEVER]),
        ({"updates_per_epoch": 129, "steps_per_epoch": 7}, [21, 21, 21, 28]),
    ],
)
def test_which_steps_are_long(changes, expected):
    regime = dataclasses.replace(REGIME, **changes)
    stacks = [
        types.SimpleNamespace(regime=regime, step=x, finds_nans=False) for x in (0, 19, 20, 21)
    ]
    assert [long_steps.LongSteps(stack, bool).next for stack in stacks] == expected


def test_a_quick_step_between_epochs_does_not_lead_to_a_call_with_hundreds_of_them():
    pace = base.Pace()
    pace.begin(0, until=10**6)
    pace.end(seconds=1000)
    assert pace.begin(0, until=10**6) == base.MOST_GROWTH
