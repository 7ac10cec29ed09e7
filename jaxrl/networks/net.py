"""`Net`, which holds a network's weights and optimiser state, and the functions that train it."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl.errors import unknown_name
from jaxrl.networks.frozen_heads import with_frozen_of
from jaxrl.networks.gradient_norms import gradient_norm
from jaxrl.networks.optimizers import with_births
from jaxrl.networks.projection import Projection, projected_where_edited
from jaxrl.networks.recipes import Recipe, record_recipe
from jaxrl.streams import key_from_data, named_key
from jaxrl.types import Array, Metrics

_NOT_CONSTANT = ("params", "batch_stats", "metrics", "intermediates")


class Net(struct.PyTreeNode):
    """One immutable network, with its weights, its optimiser state and an optional target.

    Make one with `Net.create`, call it like a function, and train it with `descend`. Checkpoints
    name their arrays after these fields.

    Attributes:
        module: A flax module, or any object with flax's `apply`.
        params: The online weights, which training changes.
        opt_state: The optimiser's state.
        target: The target network's weights, or None.
        statistics: The module's `batch_stats`, which the target shares, or None.
        constants: The module's other variable collections by name, or None.
        dropout_key: The raw data of the random key for dropout, or None without dropout.
        penalty: A function of the weights that `descend` adds to the loss. Regularizers set it for
            the length of one update.
        gradients: None, except during diagnostics, which set it to have `descend` leave the
            gradients here.
        births: None, or for each array of `params`, Adam's step count when each weight's moments
            began, in a shape that broadcasts. Regularizers set it for the length of one update.
        projection: None, or a function that constrains the weights, such as `UnitNorm()`. It is
            applied at the start, after each optimiser step, and after interventions.
    """

    module: Any = struct.field(pytree_node=False)
    params: Any
    opt_state: Any
    target: Any = None
    statistics: Any = None
    constants: Any = None
    dropout_key: Any = None

    penalty: Callable[[Any], Array] | None = struct.field(pytree_node=False, default=None)
    gradients: Any = None
    births: Any = None
    projection: Projection | None = struct.field(pytree_node=False, default=None)

    @classmethod
    def create(
        cls,
        module: nn.Module,
        optimizer: optax.GradientTransformation,
        key: Array,
        *inputs: Array,
        with_target: bool = False,
        projection: Projection | None = None,
    ) -> Self:
        """Initialises a module and its optimiser.

        Args:
            module: The flax module.
            optimizer: An optimiser of the kind that `descend` will be given for this net.
            key: The random key for the initial weights, and for any dropout.
            *inputs: Example inputs for the module. They need no batch axis.
            with_target: Whether to add a target network, which starts as a copy.
            projection: A function from weights to constrained weights, which treats each layer by
                itself. Define it once, outside `init`, so that every state holds an equal one.

        Returns:
            The new net.
        """
        layers = []

        def listen(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            layers.append(type(context.module))
            return method(*args, **kwargs)

        with nn.intercept_methods(listen):
            variables = module.init(key, *inputs)
        params = variables["params"] if projection is None else projection(variables["params"])
        constants = {name: x for name, x in variables.items() if name not in _NOT_CONSTANT}
        net = cls(
            module,
            params,
            optimizer.init(params),
            params if with_target else None,
            variables.get("batch_stats"),
            constants or None,
            jax.random.key_data(named_key(key, "dropout")) if nn.Dropout in layers else None,
            projection=projection,
        )
        record_recipe(Recipe(net, optimizer, inputs))
        return net

    @property
    def has_modes(self) -> bool:
        """Whether the net has dropout or batch statistics, and so behaves differently in a loss."""
        return self.statistics is not None or self.dropout_key is not None

    def __call__(self, *inputs: Array) -> Any:
        """Applies the module with the online weights.

        Args:
            *inputs: The module's inputs, such as observations `(..., observation_dim)`.

        Returns:
            The module's output.
        """
        return self._apply(self.params, inputs)

    def apply_target(self, *inputs: Array) -> Any:
        """Applies the module with the target's weights. The net must have a target.

        Args:
            *inputs: The module's inputs, such as observations `(..., observation_dim)`.

        Returns:
            The module's output.
        """
        return self._apply(self.target, inputs)

    def apply_target_by_batch(self, *inputs: Array) -> Any:
        """Applies the target like `apply_target`, but normalises by the statistics of these inputs.

        The running statistics are not changed.

        Args:
            *inputs: A batch of the module's inputs, each `(batch_size, ...)`.

        Returns:
            The module's output.
        """
        rngs = self.module.next_rngs() if isinstance(self.module, _WithinLoss) else {}
        return self._apply(self.target, inputs, rngs=rngs, mutable=["batch_stats"])[0]

    def after_seeing(self, *inputs: Array) -> Self:
        """Moves the running statistics as a step of `descend` on these inputs would.

        Args:
            *inputs: A batch of the module's inputs, each `(batch_size, ...)`.

        Returns:
            The net with its new statistics. Its weights are unchanged.
        """
        if self.statistics is None:
            return self
        _, changed = self._apply(self.params, inputs, mutable=["batch_stats"])
        return self.replace(statistics=changed["batch_stats"])

    def _apply(self, params: Any, inputs: tuple[Array, ...], **options: Any) -> Any:
        return self.module.apply(variables_of(self, params), *inputs, **options)


def variables_of(net: Net, params: Any) -> dict[str, Any]:
    """Returns the collections that the net's module takes, with these weights."""
    statistics = {} if net.statistics is None else {"batch_stats": net.statistics}
    return {"params": params, **statistics, **(net.constants or {})}


State = dict[str, Net]  # all of an agent's networks, by name
Loss = Callable[..., tuple[Array, Metrics]]


def descend(
    state: State, name: str, optimizer: optax.GradientTransformation, loss: Loss, *inputs: Any
) -> tuple[State, Metrics]:
    """Takes one optimiser step on one net.

    Only that net's online weights receive gradients. Within the loss, dropout is on in every net.
    Only the trained net normalises by the batch, and its first call in the loss updates its running
    statistics. The net's projection, if it has one, follows the step.

    Args:
        state: All of the agent's nets.
        name: The key in `state` of the net to train.
        optimizer: An optimiser of the kind that the net was created with.
        loss: A function `loss(state, *inputs)` that returns a scalar and a dict of metrics. It must
            take the nets from the state that it is given.
        *inputs: Further arguments for `loss`, such as a batch and a key.

    Returns:
        The new state, and the loss's metrics with two more: `<name>_loss`, which leaves out any
        regularizer's penalty, and `<name>_gnorm`, the L2 norm of the gradient.

    Raises:
        UserError: If the state has no net of that name.
    """
    if name not in state:
        raise unknown_name("net", name, state)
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
    if net.births is not None:
        optimizer = with_births(optimizer, net.births)
    updates, opt_state = optimizer.update(grads, net.opt_state, net.params)
    params = optax.apply_updates(net.params, updates)
    if net.projection is not None:
        params = net.projection(params)
    params = with_frozen_of(net.params, params)
    net = net.replace(params=params, opt_state=opt_state, statistics=statistics)
    if net.gradients is not None:
        net = net.replace(gradients=grads)
    state = {key: _with_next_dropout(x) for key, x in {**state, name: net}.items()}
    return state, {**metrics, f"{name}_gnorm": gradient_norm(grads)}


@dataclasses.dataclass(eq=False)
class _WithinLoss:
    """Replaces a net's module within a loss, to turn on dropout and collect batch statistics.

    `params` are the weights that are being trained, which may be another net's.
    """

    net: Net
    purpose: str
    params: Any
    calls: int = 0
    statistics: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.net.module, name)

    def apply(self, variables: Any, *inputs: Array, **options: Any) -> Any:
        if options:  # the caller has passed its own `rngs` or `mutable`
            return self.net.module.apply(variables, *inputs, **options)
        rngs = self.next_rngs()
        mutable = ["batch_stats"] if variables["params"] is self.params else []
        outputs, changed = self.net.module.apply(variables, *inputs, rngs=rngs, mutable=mutable)
        self.statistics = self.statistics or changed.get("batch_stats")
        return outputs

    def next_rngs(self) -> dict[str, Array]:
        """Returns the random keys for one more call of the module."""
        self.calls += 1
        if self.net.dropout_key is None:
            return {}
        return {"dropout": _dropout_key(self.net, f"{self.purpose} {self.calls}")}


def _with_next_dropout(net: Net) -> Net:
    if net.dropout_key is None:
        return net
    return net.replace(dropout_key=jax.random.key_data(_dropout_key(net, "next")))


def _dropout_key(net: Net, purpose: str) -> Array:
    return named_key(key_from_data(net.dropout_key), purpose)


def reprojected(before: State, after: State) -> State:
    """Applies each net's projection to the layers that an edit, such as a soft reset, has changed.

    That includes the edited layers of a target. All other layers keep their bits.

    Args:
        before: The agent's nets before the edit.
        after: The nets after it.

    Returns:
        The new state.
    """

    projections = {name: x.projection for name, x in before.items() if x.projection is not None}
    # The checks before training report an edit that changes the state's form.
    if not projections or _layout(before) != _layout(after):
        return after
    result = dict(after)
    for name, projection in projections.items():
        old, new = before[name], after[name]
        result[name] = new.replace(
            params=projected_where_edited(projection, old.params, new.params),
            target=projected_where_edited(projection, old.target, new.target),
        )
    return result


def _layout(state: State) -> Any:
    return jax.tree.structure(state), [jnp.shape(leaf) for leaf in jax.tree.leaves(state)]


def copy_targets(state: State, step: Array, period: int) -> State:
    """Copies the online weights to the targets after every `period`-th update.

    Args:
        state: All of the agent's nets. Those without a target are left alone.
        step: The number of updates before this one, as `Agent.update` receives it.
        period: How many updates pass between copies.

    Returns:
        The new state.
    """
    return move_targets(state, jnp.float32((step + 1) % period == 0))


def move_targets(state: State, tau: Array) -> State:
    """Moves every target towards its online weights: target ← τ online + (1 - τ) target.

    Args:
        state: All of the agent's nets. Those without a target are left alone.
        tau: The scalar τ, between 0 and 1.

    Returns:
        The new state.
    """
    return {
        name: net
        if net.target is None
        else net.replace(target=optax.incremental_update(net.params, net.target, tau))
        for name, net in state.items()
    }
