"""Perturbs the critics when too many of their units are dormant, and harder if that soon recurs.

jaxrl train --config examples/triggered_intervention.py
"""

import jax.numpy as jnp

from jaxrl.networks import State
from jaxrl.plasticity import Context, Memory, ShrinkPerturb, StatefulIntervention
from jaxrl.types import Metrics


class Escalate(StatefulIntervention):
    """Shrinks and perturbs. It keeps less of the weights each time that it is needed again soon."""

    factor: float = 0.8
    soon: float = 5000.0  # in steps

    is_marked = True

    def init(self, state: State, context: Context) -> Memory:
        return {"keep": jnp.float32(1), "last_step": jnp.int32(0)}

    def intervene(
        self, state: State, fresh: State, memory: Memory, context: Context
    ) -> tuple[State, Memory, Metrics]:
        is_soon = context.step - memory["last_step"] <= self.soon
        keep = self.factor * jnp.where(is_soon, memory["keep"], 1)
        state, _ = ShrinkPerturb(keep=keep).apply(state, fresh, context)
        return state, {"keep": keep, "last_step": context.step}, {"keep": keep}


def get_config() -> dict:
    escalate = {
        "kind": Escalate,
        "layers": "critic",
        "every_steps": 500,
        "when": {"metric": "critic/dormant", "above": 0.2, "cooldown_steps": 2000},
    }
    return {
        "algo": "sac",
        "algo_label": "sac_escalating",
        "interventions": {"escalate": escalate},
        "env_name": "Pendulum-v1",
    }
