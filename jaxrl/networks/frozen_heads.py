"""Where a net keeps the frozen heads of plasticity injection, and how they are kept unchanged.

They lie among the weights, under `frozen_heads/old_0`, `frozen_heads/anchor_0` and so on, so they
reach the target however an agent copies or averages it. The head that is trained keeps its paths.
"""

from collections.abc import Mapping
from typing import Any

FROZEN = "frozen_heads"


def copy_names(injections: int) -> list[str]:
    """Returns the names of the frozen heads, two for each injection, from the latest on."""
    return [f"{kind}_{number}" for number in range(injections) for kind in ("anchor", "old")]


def is_frozen(path: str) -> bool:
    """Returns whether a path, such as `critic/q1/value/kernel`, lies in a frozen head."""
    return f"/{FROZEN}/" in path


def thawed(path: str) -> str:
    """Returns the trained head's path for one in a frozen head. Any other is left as it is."""
    before, _, after = path.partition(f"/{FROZEN}/")
    return f"{before}/{after.partition('/')[2]}" if after else path


def has_frozen(params: Any) -> bool:
    return isinstance(params, Mapping) and FROZEN in params


def without_frozen(params: Any) -> Any:
    """Returns a net's weights without any frozen heads."""
    return {k: x for k, x in params.items() if k != FROZEN} if has_frozen(params) else params


def with_frozen_of(before: Any, after: Any) -> Any:
    """Returns the weights `after`, with any frozen heads as they were `before`."""
    return {**after, FROZEN: before[FROZEN]} if has_frozen(before) else after


def shielded(before: Mapping[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Undoes any change to the online frozen heads between two states, and returns the later."""
    return after | {
        name: after[name].replace(params=with_frozen_of(net.params, after[name].params))
        for name, net in before.items()
        if has_frozen(net.params) and name in after
    }
