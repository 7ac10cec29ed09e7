"""A path, a pattern or a net's name that matches nothing is an error that names the nearest."""

import re
from typing import ClassVar

import numpy as np
import optax
import pytest

from jaxrl import Spec, UserError
from jaxrl.agents import SAC
from jaxrl.config import load_config
from jaxrl.networks import descend
from jaxrl.plasticity import Reset, ShrinkPerturb, reset_moments, weights_of, with_weights
from tests.plasticity.networks import changes, random_state
from tests.support import train

AGENT = SAC(hidden_dims=(3, 3))
STATE = random_state(AGENT, 0, Spec.create(2, [-1], [1]))


def suggesting(name):
    return pytest.raises(UserError, match=re.escape(f"Did you mean {name!r}?"))


@pytest.mark.parametrize("edit", [with_weights, reset_moments])
@pytest.mark.parametrize(
    ("path", "nearest"),
    [
        ("critic/q1/trunk/hiden_0/kernel", "critic/q1/trunk/hidden_0/kernel"),
        ("critic/q2/hidden_1/bias", "critic/q2/trunk/hidden_1/bias"),
        ("actor/params/mean/kernel", "actor/mean/kernel"),  # its name in a checkpoint
        ("actor/mean", "actor/mean/bias"),
        ("temp", "temp/log_temp"),
    ],
)
def test_a_wrong_path_among_right_ones(edit, path, nearest):
    with suggesting(nearest):
        edit(STATE, {"temp/log_temp": np.True_, path: np.True_})


def test_a_mistyped_part():
    with suggesting("target"):
        with_weights(STATE, {}, "targets")


def test_a_part_that_the_net_lacks():
    bias = {"actor/mean/bias": np.zeros(1)}
    with pytest.raises(UserError, match=r"has no target.*The nets with one: critic"):
        with_weights(STATE, bias, "target")
    with pytest.raises(UserError, match="among its statistics"):
        with_weights(STATE, bias, "statistics")


def test_all_weights_can_be_copied_to_the_targets_that_there_are():
    changed = changes(STATE, with_weights(STATE, weights_of(STATE), "target"))
    assert {name.replace("/target", "") for name in changed} == set(weights_of(STATE, "target"))


def test_a_mask_of_units_is_not_taken_for_one_of_weights():
    with pytest.raises(UserError, match=r"has the shape \(3,\).*\(2, 3\)"):
        reset_moments(STATE, {"actor/trunk/hidden_0/kernel": np.ones(3, bool)})


@pytest.mark.parametrize(
    ("intervention", "nearest"),
    [
        (Reset(layers=("actor", "critic/*/valeu")), "critic/*/value"),
        (Reset(layers=("*/hiden_1",)), "*/hidden_1"),
        (Reset(layers=("hidden_1",)), "*/hidden_1"),
        (Reset(layers=("actor/hidden_0",)), "actor/trunk/hidden_0"),
        (Reset(layers="critik"), "critic"),
        (Reset(exclude=("temp", "Actor")), "actor"),
        (ShrinkPerturb(layers=("*/log_temp",)), "temp/log_temp"),  # a wildcard spares it
    ],
)
def test_a_pattern_in_an_intervention_that_is_used_directly(intervention, nearest):
    with suggesting(nearest):
        intervention.selection(AGENT, STATE)


def test_a_lone_pattern_is_not_read_letter_by_letter():
    selection = Reset(layers="*/mean").selection(AGENT, STATE)
    selected = [path for path in weights_of(STATE) if path in selection]
    assert selected == ["actor/mean/bias", "actor/mean/kernel"]


def test_a_mistyped_net_to_train():
    with suggesting("critic"):
        descend(STATE, "critics", optax.sgd(1), AGENT.critic_loss)


class Misnaming(SAC):
    pretrained: ClassVar[tuple[str, ...]] = ("acter",)


@pytest.mark.parametrize(
    ("settings", "nearest"),
    [
        ({"algo": Misnaming, "resets": True}, "actor"),
        ({"interventions": {"redo": {"layers": ["critic", "actor/mean"]}}}, "actor/trunk"),
        ({"interventions": {"continual_backprop": {"layers": ["actor", "*/bias"]}}}, None),
    ],
)
def test_a_name_that_would_have_no_effect_is_refused_before_training(folder, settings, nearest):
    no_layer = pytest.raises(UserError, match=r"'\*/bias' selects no layer of hidden units")
    with suggesting(nearest) if nearest else no_layer:
        train(folder, **settings)
    assert not folder.exists()


def test_switching_off_a_mistyped_intervention():
    with suggesting("reset"):
        load_config("bro_default", {"interventions.resets": "None"})
    for name, entries in (("reset", set()), ("redo", {"reset"})):
        settings = load_config("bro_default", {f"interventions.{name}": "None"}).settings
        assert {k for k, x in settings.interventions.items() if x} == entries
