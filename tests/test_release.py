"""An agent that was written for 0.1 keeps the names that 0.2 has given a meaning of its own."""

import pytest

from jaxrl import UserError
from jaxrl.agents import DDPG, static
from jaxrl.config import load_config
from jaxrl.launch.experiment import Experiment
from tests.support import TINY


class ShiftField(DDPG):
    random_shift: int = static(2)


class ShiftConstant(DDPG):
    random_shift = 2


class ShiftMethod(DDPG):
    def random_shift(self):
        return 2


class Stacking(DDPG):
    frame_stack: int = static(1)


def experiment_of(name, **changes):
    return Experiment.create(load_config(TINY, {"algo": f"{__name__}:{name}"} | changes))


@pytest.mark.parametrize("name", ["ShiftField", "ShiftConstant", "ShiftMethod"])
def test_an_agents_own_random_shift_needs_no_images(name):
    shift = experiment_of(name).beginning().agent.random_shift
    assert (shift() if name == "ShiftMethod" else shift) == 2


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
