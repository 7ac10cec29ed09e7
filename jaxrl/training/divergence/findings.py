"""What was first not finite in a run, and the words for it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxrl.training.divergence.scenes import Scene
from jaxrl.training.named_arrays import named_leaves
from jaxrl.types import Array, Row

# A net's quantities, in the order in which `descend` computes them. Two of them are metrics.
_METRICS = {"loss": "loss", "gnorm": "gradient"}
_FIELDS = {
    "gradients": "gradient",
    "statistics": "batch statistics",
    "opt_state": "optimiser state",
    "params": "weights",
    "target": "target weights",
}
_ORDER = ("loss", *_FIELDS.values())
AFTER_GRADIENT = ("optimiser state", "weights")
_WHERE = {
    "update": "in update {update:,}",
    "batch": "in the batch of update {update:,}",
    "environment": "from the environment, at step {step:,}",
    "normalizer": "in the running statistics, at step {step:,}",
    "explore": "in the agent's explore, for step {step:,}",
    "after_step": "in the agent's after_step, at step {step:,}",
    "intervention": "in the intervention {intervention!r}, after step {step:,}",
    "init": "in the agent's init",
    "start": "in the networks that it was given, by step {step:,}",
}


class Culprit(NamedTuple):
    """An array that is not finite."""

    net: str | None
    quantity: str  # such as "loss", "gradient", "weights" or "rewards"
    array: str  # its path, as in `state/critic/params/q1/value/kernel` or `metrics/critic_loss`
    value: str  # "NaN", "infinite", or if that is not known, "NaN or infinite"

    @property
    def text(self) -> str:
        owner = f"{self.net}'s " if self.net else ""
        path = self.array.removeprefix("state/").removeprefix("metrics/")
        where = "" if path == self.quantity else f" ({path})"
        value = {"NaN": "a NaN", "infinite": "an infinity"}.get(self.value, "a NaN or an infinity")
        return f"{value} in the {owner}{self.quantity}{where}"


class Finding(NamedTuple):
    """The first value of a run that was not finite."""

    source: str  # a key of `_WHERE`
    step: int
    update: int  # counted from 1: the guilty update, or else the last one before the value
    culprit: Culprit
    scene: Scene | None = None

    def as_json(self) -> dict[str, Any]:
        found = {"source": self.source, "step": self.step, "update": self.update}
        named = {"intervention": self.scene.name} if self.scene and self.scene.name else {}
        return found | named | self.culprit._asdict()

    @property
    def text(self) -> str:
        text = f"{self.culprit.text}, {_WHERE[self.source].format(**self.as_json())}"
        if self.source == "update" and self.culprit.quantity in AFTER_GRADIENT:
            return f"{text}, from the optimiser's step or another change to that net"
        return text


def is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(array).dtype, jnp.floating))


def not_finite(tree: Any) -> Array:
    """Returns whether each leaf holds a NaN or an infinity, `(leaves,)`. Works under `jit`."""
    return jnp.array([is_float(x) and ~jnp.isfinite(x).all() for x in jax.tree.leaves(tree)], bool)


def fault_in(array: Any) -> str | None:
    """Returns "NaN" or "infinite" if the array holds such a value, and None otherwise."""
    if not is_float(array) or np.isfinite(array := np.asarray(array)).all():
        return None
    return "NaN" if np.isnan(array).any() else "infinite"


def faults_in(tree: Any) -> dict[str, str]:
    """Returns the `fault_in` each leaf that is not finite, by its path."""
    return {path: fault for path, x in named_leaves(tree).items() if (fault := fault_in(x))}


def is_weight(path: str) -> bool:
    """Returns whether a path names weights. Other arrays may hold infinities on purpose."""
    return path.startswith("state/") and path.split("/")[2] in ("params", "target")


def culprit_of(scene: Scene, outputs: Any, order: Mapping[str, Any] = {}) -> Culprit | None:
    """Returns the first of a scene's outputs that it has made NaN or infinite, if there is one.

    Args:
        scene: The inputs.
        outputs: What `scene.outputs` gave for them.
        order: The result of `output_order`, which says which net was trained first.
    """
    before = {} if scene.kind == "init" else faults_in(scene.run.changing)
    faults = {path: x for path, x in faults_in(outputs).items() if path not in before}
    return first_of(faults, scene.run.state, order)


def first_of(
    faults: Mapping[str, str], nets: Iterable[str], order: Mapping[str, Any] = {}
) -> Culprit | None:
    """Picks the earliest quantity of the earliest net from the result of `faults_in`."""
    culprits = [x for path in faults if (x := _culprit(path, faults[path], set(nets)))]
    # A norm can overflow although its gradient is finite, and alone it does no harm.
    if all(x.quantity == "gradient" for x in culprits):
        return None
    of_nets = [x for x in culprits if x.net] or culprits
    first = min(of_nets, key=lambda x: order.get(x.array, ()))
    ranks = {quantity: rank for rank, quantity in enumerate(_ORDER)}
    own = (x for x in of_nets if x.net == first.net)
    return min(own, key=lambda x: (ranks.get(x.quantity, len(ranks)), order.get(x.array, ())))


def _culprit(path: str, value: str, nets: set[str]) -> Culprit | None:
    """Says what a path stands for. Returns None for a metric that cannot stop a run."""
    group, _, rest = path.partition("/")
    if group == "state":
        net, field, *_ = rest.split("/")
        return Culprit(net, _FIELDS.get(field, field), path, value)
    if group != "metrics":
        return Culprit(None, {"memories": "regularizer's memory"}.get(group, group), path, value)
    net, _, ending = rest.rpartition("_")
    if net in nets and ending in _METRICS:
        return Culprit(net, _METRICS[ending], path, value)
    return Culprit(None, "loss", path, value) if rest.endswith("loss") else None


def output_order(jaxpr: Any, outputs: Any) -> dict[str, tuple[int, ...]]:
    """Returns a key for each output of a traced function, by path, that sorts them in time."""
    return dict(zip(named_leaves(outputs), _places(jaxpr), strict=True))


def _places(jaxpr: Any) -> list[tuple[int, ...]]:
    places: dict[Any, tuple[int, ...]] = {}
    for number, equation in enumerate(jaxpr.eqns):
        within: list[tuple[int, ...]] = [()] * len(equation.outvars)
        if equation.primitive.name == "cond":
            branches = (_places(x.jaxpr) for x in equation.params["branches"])
            within = list(map(max, zip(*branches, strict=True)))
        elif equation.primitive.name == "jit":
            within = _places(equation.params["jaxpr"].jaxpr)
        places |= {x: (number, *place) for x, place in zip(equation.outvars, within, strict=True)}
    return [() if isinstance(x, Literal) else places.get(x, ()) for x in jaxpr.outvars]


def metrics_text(metrics: Row) -> str:
    """Formats numbers for a message, as in "critic_loss 0.25, q1 -3.1"."""
    numbers = {name: x for name, x in metrics.items() if isinstance(x, int | float)}
    return ", ".join(f"{name} {x:.4g}" for name, x in sorted(numbers.items()))
