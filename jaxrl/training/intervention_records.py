"""What one run's scheduled interventions keep from step to step, and its form in a checkpoint."""

from typing import NamedTuple, Self

import numpy as np

from jaxrl.plasticity.plans import Plan
from jaxrl.plasticity.triggers import History
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix

PREFIX = "interventions"


class Records(NamedTuple):
    """The triggers' histories and the interventions' memories, each by the intervention's name."""

    histories: dict[str, History]
    memories: dict[str, Arrays]

    @classmethod
    def from_checkpoint(cls, plan: Plan, saved: Arrays) -> Self:
        """Reads what a checkpoint holds for this plan. A trigger that it lacks starts anew."""
        records = cls({}, {})
        for name, scheduled in plan.scheduled.items():
            own = under_prefix(f"{PREFIX}/{name}", saved)
            if scheduled.trigger:
                fired = tuple(map(int, own.get("fired", ())))
                records.histories[name] = History(fired, int(own.get("streak", 0)))
            if memory := under_prefix("memory", own):
                records.memories[name] = memory
        return records

    def arrays(self) -> Arrays:
        """Returns the arrays for a checkpoint."""
        arrays: Arrays = {}
        for name, history in self.histories.items():
            own = {key: np.array(x, np.int32) for key, x in history._asdict().items()}
            arrays |= with_prefix(name, own)
        for name, memory in self.memories.items():
            arrays |= with_prefix(f"{name}/memory", memory)
        return with_prefix(PREFIX, arrays)


def triggered_resets(plan: Plan, saved: Arrays) -> list[int]:
    """Returns the steps of a checkpoint's run after which triggers have fired a reset."""
    histories = Records.from_checkpoint(plan, saved).histories
    marked = (x for name, x in histories.items() if plan.scheduled[name].intervention.is_marked)
    return [step for history in marked for step in history.fired]
