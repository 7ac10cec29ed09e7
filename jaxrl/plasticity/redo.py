"""ReDo, which recycles dormant units (Sokar et al., 2023, arXiv:2302.12902)."""

from typing import ClassVar, Literal

from jaxrl.config.settings import DORMANT_THRESHOLD
from jaxrl.fields import Count, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import State
from jaxrl.plasticity.base import Context, Intervention
from jaxrl.plasticity.measures import is_dormant
from jaxrl.plasticity.recycling import Spent, recycle
from jaxrl.plasticity.schedules import Schedule
from jaxrl.plasticity.weights import weights_of
from jaxrl.types import Metrics


class ReDo(Intervention):
    threshold: NonNegative = DORMANT_THRESHOLD
    samples: Count = static(64)  # or the batch size, if that is smaller
    step_count: Literal["reset", "keep"] = static("reset")
    targets: Literal["reset", "keep"] = static("keep")

    default_schedule: ClassVar[Schedule | None] = Schedule(every_steps=1000)

    def apply(self, state: State, fresh: State, context: Context) -> tuple[State, Metrics]:
        inputs = context.inputs(state, self.samples)
        spent = [
            Spent(layer, is_dormant(layer.activations(inputs), self.threshold))
            for layer in context.hidden_layers(state)
        ]
        targets, step_count = self.targets == "reset", self.step_count == "reset"
        state = recycle(state, spent, weights_of(fresh), targets, step_count)
        return state, {"recycled": sum(units.sum() for _, units in spent)}
