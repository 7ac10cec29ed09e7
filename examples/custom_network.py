"""Critics with concatenated ReLUs:  jaxrl train --config examples/custom_network.py

Diagnostics and interventions find its layers by themselves.
"""

import flax.linen as nn
import jax.numpy as jnp

from jaxrl.types import Array


class CReLU(nn.Module):
    """An MLP whose units pass on both relu(x) and relu(-x), so that none can die."""

    hidden_dims: tuple[int, ...]
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for index, width in enumerate(self.hidden_dims):
            x = nn.Dense(width, use_bias=self.use_bias, name=f"hidden_{index}")(x)
            self.sow("metrics", f"positive_{index}", (x > 0).mean())
            x = nn.relu(jnp.concatenate([x, -x], -1))
        return x


def get_config() -> dict:
    return {
        "algo": "td3",
        "algo_label": "td3_crelu",
        "critic_network": {"kind": CReLU, "use_bias": False},
        "env_name": "Pendulum-v1",
    }
