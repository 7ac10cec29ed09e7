"""A checkpoint cannot hold a typed random key, so one that a run would keep is refused at once."""

import pytest

from jaxrl import UserError
from jaxrl.agents import SAC
from jaxrl.plasticity import Regularizer, StatefulIntervention
from tests.support import train


class KeyedIntervention(StatefulIntervention):
    def init(self, state, context):
        return {"key": context.key}

    def intervene(self, state, fresh, memory, context):
        return state, memory, {}


class KeyedRegularizer(Regularizer):
    def init(self, state, context):
        return {"key": context.key}


class KeyedAgent(SAC):
    def init(self, key, spec):
        state = super().init(key, spec)
        return state | {"temp": state["temp"].replace(constants={"key": key})}


@pytest.mark.parametrize(
    ("changes", "path"),
    [
        ({"interventions": {"mine": {"kind": KeyedIntervention, "every_steps": 10}}}, "mine/key"),
        ({"interventions": {"mine": {"kind": KeyedRegularizer}}}, "mine/key"),
        ({"algo": KeyedAgent}, "temp/constants/key"),
    ],
)
def test_a_key_is_refused_by_its_path(folder, changes, path):
    with pytest.raises(UserError, match=f"{path} is a random key"):
        train(folder, **changes)
    assert not folder.exists()
