"""A network with its optimiser state and target, and the two ways in which one changes."""

from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.types import Array, Metrics


class Net(struct.PyTreeNode):
    """Calling a Net applies its module with the online parameters."""

    module: nn.Module = struct.field(pytree_node=False)
    params: Any
    opt_state: Any
    target: Any = None

    @classmethod
    def create(
        cls,
        module: nn.Module,
        optimizer: optax.GradientTransformation,
        key: Array,
        *inputs: Array,
        with_target: bool = False,
    ) -> Self:
        """Initialises `module` on example `inputs`. A target starts as a copy."""
        params = module.init(key, *inputs)["params"]
        return cls(module, params, optimizer.init(params), params if with_target else None)

    def __call__(self, *inputs: Array) -> Any:
        return self.module.apply({"params": self.params}, *inputs)

    def apply_target(self, *inputs: Array) -> Any:
        """Applies the module with the target parameters."""
        return self.module.apply({"params": self.target}, *inputs)


State = dict[str, Net]
Loss = Callable[..., tuple[Array, Metrics]]


def descend(
    state: State, name: str, optimizer: optax.GradientTransformation, loss: Loss, *inputs: Any
) -> tuple[State, Metrics]:
    """One optimiser step of `state[name]` on `loss(state, *inputs) -> (scalar, metrics)`.

    Only that net's online parameters receive gradients. `<name>_loss` and `<name>_gnorm` are
    added to the metrics.
    """
    net = state[name]

    def loss_at(params: Any) -> tuple[Array, Metrics]:
        return loss({**state, name: net.replace(params=params)}, *inputs)

    (value, metrics), grads = jax.value_and_grad(loss_at, has_aux=True)(net.params)
    updates, opt_state = optimizer.update(grads, net.opt_state, net.params)
    net = net.replace(params=optax.apply_updates(net.params, updates), opt_state=opt_state)
    metrics = {**metrics, f"{name}_loss": value, f"{name}_gnorm": optax.tree.norm(grads)}
    return {**state, name: net}, metrics


def copy_targets(state: State, step: Array, period: int) -> State:
    """target <- online after every `period`-th update. `step` counts those before this one."""
    return move_targets(state, jnp.float32((step + 1) % period == 0))


def move_targets(state: State, tau: Array) -> State:
    """target <- tau * online + (1 - tau) * target, for every net that has a target."""
    return {
        name: net
        if net.target is None
        else net.replace(target=optax.incremental_update(net.params, net.target, tau))
        for name, net in state.items()
    }
