"""SAC with categorical critics and unit-norm weights.

jaxrl train --config examples/categorical_critic.py
"""

from jaxrl.agents import SAC, cross_entropy, soft_categorical_target, static
from jaxrl.networks import CategoricalCritics, State, UnitNorm
from jaxrl.types import Array, Batch, Metrics, Spec


class CategoricalSAC(SAC):
    """SAC whose critics learn the distribution of the return, between ±`max_value`."""

    num_atoms: int = static(101)
    max_value: float = static(100.0)  # the return of a reward of 1 in every step, at γ = 0.99

    def critic_module(self, spec: Spec) -> CategoricalCritics:
        trunk = self.trunk(self.critic_network, spec)
        return CategoricalCritics(trunk, self.num_critics, self.num_atoms, self.max_value)

    def weight_projection(self) -> UnitNorm:
        return UnitNorm()

    def critic_loss(self, state: State, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        next_actions, log_probs = state["actor"](batch.next_observations).sample(key)
        next_returns = state["critic"].apply_target(batch.next_observations, next_actions)
        lowest = next_returns.lowest(self.drawn_critics(key))
        target = soft_categorical_target(lowest, state["temp"]() * log_probs, batch, self.discount)
        return cross_entropy(state["critic"](batch.observations, batch.actions), target, batch)


def get_config() -> dict:
    return {"algo": CategoricalSAC, "init_temperature": 0.1, "env_name": "cartpole-swingup"}
