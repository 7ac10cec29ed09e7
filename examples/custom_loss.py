"""SAC with a Huber loss for its critics:  jaxrl train --config examples/custom_loss.py"""

import jax
import optax

from jaxrl.agents import SAC, mean_over_rows
from jaxrl.networks import State
from jaxrl.types import Array, Batch, Metrics


class HuberSAC(SAC):
    """SAC whose critics' loss is quadratic for TD errors up to `delta`, and linear beyond."""

    delta: float = 1.0  # a float, so a study can sweep it within one stack

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        target = jax.lax.stop_gradient(self.critic_target(state, batch, key))
        errors = state["critic"](batch.observations, batch.actions) - target[None]
        losses = optax.huber_loss(errors, delta=self.delta).sum(0)  # up to delta, half of SAC's
        loss, metrics = mean_over_rows(losses, errors, batch)
        return loss, metrics | {"outliers": (abs(errors) > self.delta).mean()}


def get_config() -> dict:
    return {"algo": HuberSAC, "delta": 2.0, "env_name": "Pendulum-v1"}
