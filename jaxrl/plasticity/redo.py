"""ReDo, which recycles dormant units (Sokar et al., 2023, arXiv:2302.12902)."""

from typing import ClassVar, Literal

from jaxrl.config.settings import DORMANT_THRESHOLD
from jaxrl.fields import Count, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import State
from jaxrl.plasticity.base import Intervention
from jaxrl.plasticity.context import Context
from jaxrl.plasticity.measures import is_dormant
from jaxrl.plasticity.recycling import Spent, recycle
from jaxrl.plasticity.schedules import Schedule
from jaxrl.plasticity.weights import weights_of
from jaxrl.types import Metrics


class ReDo(Intervention):
    """ReDo: gives dormant units fresh incoming weights, and sets their outgoing weights to zero.

    By default it is due every 1,000 steps. The metric `recycled` counts the units each time.

    Attributes:
        threshold: A unit is dormant if its mean |activation| is at most this share of its layer's.
        samples: On how many transitions activations are measured, up to the batch size.
        step_count: "keep" leaves the optimiser's step count alone, as the authors do. "reset"
            restarts it for each array that changes, which shrinks the steps of all that array's
            weights. The moments of the changed entries are always set to zero.
        targets: "reset" also recycles the units in the target networks, and "keep" does not.
    """

    threshold: NonNegative = DORMANT_THRESHOLD
    samples: Count = static(64)
    step_count: Literal["reset", "keep"] = static("keep")
    targets: Literal["reset", "keep"] = static("keep")

    recycles_units: ClassVar[bool] = True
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
