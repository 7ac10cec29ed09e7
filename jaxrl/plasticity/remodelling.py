"""Gives any agent's networks the parts that an intervention needs: normalisations, or spare heads.

`remodelled` returns an agent whose `init` adds them, so everything that makes, resets or loads
networks gets them too. config.json records the changes, and a policy loads without its run's
interventions.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.fields import Count, checked
from jaxrl.networks import Net, State
from jaxrl.networks.frozen_heads import FROZEN, copy_names
from jaxrl.networks.net import variables_of
from jaxrl.networks.recipes import Recipe, recording_recipes
from jaxrl.networks.remodelled import ADDED_NORM, Remodelled, flat, nested
from jaxrl.networks.wiring import Wiring, wiring_of
from jaxrl.plasticity.listening import has_layers
from jaxrl.plasticity.weights import Selection, as_tuple, by_path
from jaxrl.types import Array

A = TypeVar("A")
RECORDED_AS = "remodelling"  # in config.json, and in an exported policy
IsSelected = Callable[[str], bool]  # takes a path within one net


@dataclasses.dataclass(frozen=True)
class Change:
    """What one intervention adds to the layers that its patterns select.

    Attributes:
        layers: Patterns for the layers to change.
        exclude: Patterns for the layers to leave out.
        normalize: Whether to put a LayerNorm before each nonlinearity that has none.
        first_bias: Whether a layer that reads the net's inputs keeps its bias when it gets one.
        injections: For how many injections to allocate frozen heads.
        depth: How many layers a head has, counted from the output. None means all.
    """

    layers: tuple[str, ...]
    exclude: tuple[str, ...]
    normalize: bool = False
    first_bias: Literal["keep", "drop"] = "keep"
    injections: int = 0
    depth: Count | None = None


def remodelled(agent: A, changes: Iterable[Change]) -> A:
    """Returns a copy of the agent whose networks have these changes. With none, the agent itself.

    Args:
        agent: An agent as its config makes it.
        changes: What the run's interventions need.
    """
    changes = tuple(changes)
    return _rebuilt(type(agent), changes, vars(agent)) if changes else agent


def record_of(agent: Any) -> dict[str, Any]:
    """Returns config.json's entry, if any, from which `as_recorded` remodels the agent again."""
    changes = getattr(agent, "_remodelling", ())
    return {RECORDED_AS: [dataclasses.asdict(x) for x in changes]} if changes else {}


def as_recorded(agent: A, description: Mapping[str, Any]) -> A:
    """Remodels an agent as a config.json, or an exported policy's description, has recorded."""
    entries = description.get(RECORDED_AS) or ()
    return remodelled(agent, (checked(Change, entry, "remodelling") for entry in entries))


def _rebuilt(base: type, changes: tuple[Change, ...], values: Mapping[str, Any]) -> Any:
    cls = _subclass(base, changes)
    return cls(**{field.name: values[field.name] for field in dataclasses.fields(cls)})


@functools.cache
def _subclass(base: Any, changes: tuple[Change, ...]) -> Any:
    def init(self: Any, key: Array, spec: Any) -> State:
        with recording_recipes() as recipes:
            state = base.init(self, key, spec)
        spared = as_tuple(self.pretrained)
        return {k: _changed(k, net, changes, spared, recipes) for k, net in state.items()}

    members = {
        "init": init,
        "_remodelling": changes,
        # Pickled by its recipe, so that a worker rebuilds this class only once.
        "__reduce__": lambda self: (_rebuilt, (base, changes, vars(self))),
        "__qualname__": f"{base.__qualname__}{list(changes)}",
        "__module__": base.__module__,
    }
    return type(base.__name__, (base,), members)


def _changed(
    name: str,
    net: Net,
    changes: Sequence[Change],
    spared: tuple[str, ...],
    recipes: Sequence[Recipe],
) -> Net:
    """Returns a new net with the changes that select any of its weights."""
    selections = {x: Selection(as_tuple(x.layers), as_tuple(x.exclude), spared) for x in changes}
    paths = by_path(name, net.params)
    changes = [x for x in changes if any(path in selections[x] for path in paths)]
    if not (changes and has_layers(net)):
        return net
    recipe = _recipe_of(name, net, recipes)
    wiring = wiring_of(net.module, variables_of(net, net.params), recipe.inputs)
    module = Remodelled(net.module, wiring)
    for change in changes:

        def is_selected(path: str, selection: Selection = selections[change]) -> bool:
            return f"{name}/{path}" in selection

        if change.normalize:
            module = _with_norms(module, is_selected, change.first_bias == "keep")
        if change.injections and (head := _head(wiring, is_selected, change.depth)):
            if module.head:
                raise UserError(
                    f"Two interventions inject into {name}. Use one, with several at_steps and "
                    "that number of times, or give them different layers."
                )
            module = dataclasses.replace(module, head=head, injections=change.injections)

    params = _with_added_weights(name, module, net.params)
    return net.replace(
        module=module,
        params=params,
        opt_state=recipe.optimizer.init(params),
        target=net.target and _with_added_weights(name, module, net.target),
        statistics=net.statistics and with_blank_heads(module, net.statistics),
    )


def _recipe_of(name: str, net: Net, recipes: Sequence[Recipe]) -> Recipe:
    alike = [x for x in recipes if x.net.module is net.module]
    if not alike:
        raise UserError(
            f"An intervention must add layers to {name}, but the agent's init does not make that "
            "net with jaxrl.networks.Net.create. Do so, or put it under exclude."
        )
    return next((x for x in alike if x.net.opt_state is net.opt_state), alike[0])


def _with_norms(module: Remodelled, is_selected: IsSelected, keeps_first: bool) -> Remodelled:
    bare = [x for x in module.wiring.layers if x.is_activated and not x.is_output]
    bare = [x for x in bare if is_selected(f"{x.path}/kernel")]
    unbiased = (x.path for x in bare if not (x.is_first and keeps_first))
    return dataclasses.replace(
        module,
        normalized=tuple(sorted({*module.normalized, *(x.path for x in bare)})),
        unbiased=tuple(sorted({*module.unbiased, *unbiased})),
    )


def _head(wiring: Wiring, is_selected: IsSelected, depth: int | None) -> tuple[str, ...]:
    """Returns the last selected layers, and the normalisations that only they feed.

    All that a head's layers compute must pass through its output layers, where heads are summed.
    """
    layers = [x for x in wiring.layers if is_selected(f"{x.path}/kernel")]
    head = {x.path for x in layers if x.is_output}
    inner = [x for x in layers if x.readers and not x.leaves_module]
    for _ in range((depth or len(layers)) - 1):
        head |= {x.path for x in inner if head.issuperset(x.readers)}
    own = {norm for x in wiring.layers if x.path in head for norm in x.norms}
    shared = {norm for x in wiring.layers if x.path not in head for norm in x.norms}
    return tuple(sorted(head | (own - shared)))


def _with_added_weights(name: str, module: Remodelled, params: Any) -> Any:
    weights = flat(params)
    for layer in module.wiring.layers:
        if layer.path not in module.normalized:
            continue
        kernel = weights[f"{layer.path}/kernel"]
        if kernel.shape[-1] == 1:
            raise UserError(
                f"{name}/{layer.path} has one unit, which a LayerNorm would make constant. Widen "
                "it, or put it under exclude."
            )
        shape = (*kernel.shape[: -layer.axes], kernel.shape[-1])
        weights[f"{layer.path}/{ADDED_NORM}/scale"] = jnp.ones(shape, kernel.dtype)
        weights[f"{layer.path}/{ADDED_NORM}/bias"] = jnp.zeros(shape, kernel.dtype)
        if layer.path in module.unbiased:
            weights.pop(f"{layer.path}/bias", None)
    return with_blank_heads(module, nested(weights))


def with_blank_heads(module: Remodelled, arrays: Any) -> Any:
    """Adds frozen heads that give zeros to a net's weights, or to its batch statistics.

    Only their output layers are zero, since a network may divide by its features.
    """
    outputs = tuple(f"{path}/" for path in module.head_outputs)
    head = {
        path: x - x if path.startswith(outputs) else x
        for path, x in flat(arrays).items()
        if module.is_in_head(path)
    }
    copies = {name: nested(head) for name in copy_names(module.injections)}
    return {**arrays, FROZEN: copies} if head else arrays
