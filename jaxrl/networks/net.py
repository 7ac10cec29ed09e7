"""A network with its optimiser state and target, and the two ways in which one changes."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.networks.gradient_norms import gradient_norm
from jaxrl.streams import named_key
from jaxrl.types import Array, Metrics

_NOT_CONSTANT = ("params", "batch_stats", "metrics", "intermediates")


class Net(struct.PyTreeNode):
    """Calling a Net applies its module with the online parameters."""

    module: Any = struct.field(pytree_node=False)  # a flax module, or whatever has its `apply`
    params: Any
    opt_state: Any
    target: Any = None
    statistics: Any = None  # the module's `batch_stats`, which the target shares
    constants: Any = None  # its other collections, by name
    dropout_key: Any = None  # as plain data

    # Interventions and diagnostics lend these to `descend` for the length of one update.
    penalty: Callable[[Any], Array] | None = struct.field(pytree_node=False, default=None)
    gradients: Any = None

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
        layers = []

        def listen(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            layers.append(type(context.module))
            return method(*args, **kwargs)

        with nn.intercept_methods(listen):
            variables = module.init(key, *inputs)
        params = variables["params"]
        constants = {name: x for name, x in variables.items() if name not in _NOT_CONSTANT}
        return cls(
            module,
            params,
            optimizer.init(params),
            params if with_target else None,
            variables.get("batch_stats"),
            constants or None,
            jax.random.key_data(named_key(key, "dropout")) if nn.Dropout in layers else None,
        )

    @property
    def has_modes(self) -> bool:
        """Whether it behaves differently within a loss."""
        return self.statistics is not None or self.dropout_key is not None

    def __call__(self, *inputs: Array) -> Any:
        return self._apply(self.params, inputs)

    def apply_target(self, *inputs: Array) -> Any:
        """Applies the module with the target parameters."""
        return self._apply(self.target, inputs)

    def _apply(self, params: Any, inputs: tuple[Array, ...]) -> Any:
        statistics = {} if self.statistics is None else {"batch_stats": self.statistics}
        return self.module.apply(
            {"params": params, **statistics, **(self.constants or {})}, *inputs
        )


State = dict[str, Net]
Loss = Callable[..., tuple[Array, Metrics]]


def descend(
    state: State, name: str, optimizer: optax.GradientTransformation, loss: Loss, *inputs: Any
) -> tuple[State, Metrics]:
    """One optimiser step of `state[name]` on `loss(state, *inputs) -> (scalar, metrics)`.

    Only that net's online parameters receive gradients. `<name>_loss` and `<name>_gnorm` are
    added to the metrics. Within the loss, dropout is on in all nets. This net alone normalises by
    the batch, and its running statistics follow its first call.
    """
    net = state[name]

    def loss_at(params: Any) -> tuple[Array, Any]:
        nets = {
            key: x.replace(module=_WithinLoss(x, f"{key} for {name}", params)) if x.has_modes else x
            for key, x in {**state, name: net.replace(params=params)}.items()
        }
        value, metrics = loss(nets, *inputs)
        statistics = nets[name].module.statistics if net.has_modes else None
        total = value + net.penalty(params) if net.penalty else value
        return total, ({**metrics, f"{name}_loss": value}, statistics or net.statistics)

    grads, (metrics, statistics) = jax.grad(loss_at, has_aux=True)(net.params)
    updates, opt_state = optimizer.update(grads, net.opt_state, net.params)
    params = optax.apply_updates(net.params, updates)
    net = net.replace(params=params, opt_state=opt_state, statistics=statistics)
    if net.gradients is not None:
        net = net.replace(gradients=grads)
    state = {key: _with_next_dropout(x) for key, x in {**state, name: net}.items()}
    return state, {**metrics, f"{name}_gnorm": gradient_norm(grads)}


@dataclasses.dataclass(eq=False)
class _WithinLoss:
    """Stands in for the module of `net`, while it or another net is trained at `params`."""

    net: Net
    purpose: str
    params: Any
    calls: int = 0
    statistics: Any = None

    def apply(self, variables: Any, *inputs: Array, **options: Any) -> Any:
        if options:  # the caller has taken charge
            return self.net.module.apply(variables, *inputs, **options)
        self.calls += 1
        rngs = {}
        if self.net.dropout_key is not None:
            rngs["dropout"] = _dropout_key(self.net, f"{self.purpose} {self.calls}")
        mutable = ["batch_stats"] if variables["params"] is self.params else []
        outputs, changed = self.net.module.apply(variables, *inputs, rngs=rngs, mutable=mutable)
        self.statistics = self.statistics or changed.get("batch_stats")
        return outputs


def _with_next_dropout(net: Net) -> Net:
    if net.dropout_key is None:
        return net
    return net.replace(dropout_key=jax.random.key_data(_dropout_key(net, "next")))


def _dropout_key(net: Net, purpose: str) -> Array:
    return named_key(jax.random.wrap_key_data(net.dropout_key, impl="threefry2x32"), purpose)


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
