"""Clips the critics' weights:  jaxrl train --config examples/custom_intervention.py"""

from jaxrl.networks import State
from jaxrl.plasticity import Context, Intervention, with_weights
from jaxrl.types import Metrics


class ClipWeights(Intervention):
    """Clips each selected weight to ±`limit`, and logs how many were outside."""

    limit: float = 1.0

    def apply(self, state: State, fresh: State, context: Context) -> tuple[State, Metrics]:
        weights = context.weights(state)
        clipped = {path: x.clip(-self.limit, self.limit) for path, x in weights.items()}
        count = sum((abs(x) > self.limit).sum() for x in weights.values())
        return with_weights(state, clipped), {"clipped": count}


def get_config() -> dict:
    clip = {
        "kind": ClipWeights,
        "layers": "critic",
        "limit": 0.5,
        "every_steps": 100,
    }
    return {
        "algo": "sac",
        "algo_label": "sac_clipped",
        "interventions": {"clip": clip},
        "env_name": "Pendulum-v1",
    }
