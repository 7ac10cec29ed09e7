"""Plasticity injection (Nikishin et al., 2023, arXiv:2305.15555)."""

from collections.abc import Collection, Container
from typing import Any

import jax.numpy as jnp
import optax

from jaxrl.errors import UserError
from jaxrl.fields import Count
from jaxrl.hyperparameters import static
from jaxrl.networks import Net, State
from jaxrl.networks.frozen_heads import FROZEN, has_frozen
from jaxrl.networks.remodelled import Remodelled, flat, nested
from jaxrl.plasticity.base import Intervention
from jaxrl.plasticity.context import Context
from jaxrl.plasticity.remodelling import Change
from jaxrl.plasticity.schedules import Schedule
from jaxrl.plasticity.weights import Selection, reset_moments
from jaxrl.types import Array, Metrics


class Injection(Intervention):
    """Plasticity injection: freezes a net's head, and trains a new one on top of it.

    Q = h(φ; θ) + h(φ; θ′₁) - h(φ; θ′₂)

    θ is the old head, and θ′₁ = θ′₂ is drawn anew, so no output changes. Only θ′₁ is trained, with
    a fresh optimiser state, but the layers φ before the head learn through all three. The target
    gets the same new heads. The metric `injected` counts the nets that had a spare head left.

    Attributes:
        depth: How many of the selected layers form the head, counted from the output. None means
            all of them.
        times: How many injections a net has room for. Their heads are there from the start.
    """

    depth: Count | None = static(2)
    times: Count = static(1)

    def _change(self) -> Change:
        return Change(self.layers, self.exclude, injections=self.times, depth=self.depth)

    def _require_fit(self, state: State, selection: Selection) -> None:
        nets = _nets(state, selection)
        kernels = [f"{k}/{path}/kernel" for k in nets for path in state[k].module.head]
        if idle := selection.idle_patterns(kernels):
            raise UserError(
                f"{idle[0]!r} selects no head. A head is made of a net's last Dense or Conv "
                "layers, and includes an output layer. Select whole nets, as in 'critic', and say "
                "with depth how many layers their heads have."
            )

    def _require_schedule(self, schedule: Schedule) -> None:
        if (count := len(set(schedule.at_steps))) > self.times:
            raise UserError(
                f"at_steps has {count} steps, but times is {self.times}. Set it to {count}."
            )

    def apply(self, state: State, fresh: State, context: Context) -> tuple[State, Metrics]:
        count = 0
        for name in _nets(state, context.selection):
            net, has_room = state[name], _has_room(state[name])
            after = {name: _injected(net, fresh[name])}
            masks = dict.fromkeys(_head_paths(name, net), True)
            after = reset_moments(after, masks, fresh, step_count=True)
            state = state | {name: optax.tree.where(has_room, after[name], net)}
            count += has_room
        return state, {"injected": count}

    def _renewed(self, state: State, selection: Selection) -> Container[str]:
        nets = [name for name in _nets(state, selection) if _has_room(state[name])]
        return {path for name in nets for path in _head_paths(name, state[name])}


def _nets(state: State, selection: Selection) -> list[str]:
    """Returns the names of the nets whose spare heads were made for this selection."""
    return [
        name
        for name, net in sorted(state.items())
        if isinstance(net.module, Remodelled)
        and any(f"{name}/{path}/kernel" in selection for path in net.module.head_outputs)
    ]


def _head_paths(name: str, net: Net) -> Collection[str]:
    return [f"{name}/{path}" for path in flat(net.params) if net.module.is_in_head(path)]


def _has_room(net: Net) -> Array:
    """Returns whether the last pair of frozen heads is still blank."""
    last = net.module.injections - 1
    heads = [flat(net.params[FROZEN][f"{kind}_{last}"]) for kind in ("old", "anchor")]
    kernels = [head[f"{path}/kernel"] for head in heads for path in net.module.head_outputs]
    return ~jnp.array([kernel.any() for kernel in kernels]).any()


def _injected(net: Net, fresh: Net) -> Net:
    def with_new_head(arrays: Any, new: Any) -> Any:
        if not has_frozen(arrays):  # no target, or no batch statistics within the head
            return arrays
        old, drawn = (
            {path: x for path, x in flat(tree).items() if net.module.is_in_head(path)}
            for tree in (arrays, new)
        )
        frozen = {"old_0": nested(old), "anchor_0": nested(drawn)}
        for number in range(1, net.module.injections):
            for kind in ("old", "anchor"):
                frozen[f"{kind}_{number}"] = arrays[FROZEN][f"{kind}_{number - 1}"]
        return nested(flat(arrays) | drawn) | {FROZEN: frozen}

    return net.replace(
        params=with_new_head(net.params, fresh.params),
        target=with_new_head(net.target, fresh.params),
        statistics=with_new_head(net.statistics, fresh.statistics),
    )
