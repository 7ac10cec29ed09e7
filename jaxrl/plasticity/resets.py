"""Full, partial and soft resets (Nikishin et al., 2022, arXiv:2205.07802)."""

from typing import ClassVar, Literal

import jax.numpy as jnp

from jaxrl.fields import Fraction
from jaxrl.hyperparameters import static
from jaxrl.networks import State
from jaxrl.networks.frozen_heads import is_frozen, thawed
from jaxrl.plasticity.base import Intervention
from jaxrl.plasticity.context import Context
from jaxrl.plasticity.weights import Part, Weights, reset_moments, weights_of, with_weights
from jaxrl.types import Array, Metrics

Fate = Literal["reset", "keep"]


class Reset(Intervention):
    """Reinitialises the selected weights, wholly or in part. The replay buffer is kept.

    θ ← keep θ + (1 - keep) θ_fresh

    Attributes:
        keep: The share of the old weights that remains. At 0, running statistics are reset too,
            and so are the layers' frozen copies from any injection.
        moments: "reset" reinitialises the optimiser's moments for those weights; "keep" does not.
        step_count: "reset" restarts the optimiser's step count whenever the moments are reset;
            "keep" does not.
        targets: "reset" blends the targets with fresh weights in the same way, "copy" sets them to
            the new online weights, and "keep" leaves them alone.
    """

    keep: Fraction = 0.0
    moments: Fate = static("reset")
    step_count: Fate = static("reset")
    targets: Literal["reset", "copy", "keep"] = static("reset")

    reaches_scalars: ClassVar[bool] = True
    is_marked: ClassVar[bool] = True

    def apply(self, state: State, fresh: State, context: Context) -> tuple[State, Metrics]:
        def blended(part: Part, keep: Array) -> Weights:
            old, new = weights_of(state, part), weights_of(fresh, part)
            return {k: _blend(old[k], new[k], keep) for k in old if k in context.selection}

        weights = blended("params", self.keep)
        blends = blended("target", self.keep)
        targets = {"reset": blends, "copy": {k: weights[k] for k in blends}, "keep": {}}
        changed = with_weights(with_weights(state, weights), targets[self.targets], "target")
        # Only a full reset touches these. Statistics catch up with shrunk weights by themselves.
        part: Part
        for part in ("statistics", "constants"):
            changed = with_weights(changed, blended(part, self.keep > 0), part)
        # A full reset also clears the layers' frozen copies.
        for part in ("params", "statistics", "target"):
            if part == "target" and self.targets == "keep":
                continue
            old, new = weights_of(state, part), weights_of(fresh, part)
            frozen = [k for k in old if is_frozen(k) and thawed(k) in context.selection]
            renewed = {k: jnp.where(self.keep == 0, new[k], old[k]) for k in frozen}
            changed = with_weights(changed, renewed, part)
        if self.moments == "reset":
            masks = dict.fromkeys(weights, True)
            changed = reset_moments(changed, masks, fresh, self.step_count == "reset")
        return changed, {}

    def renews_layers(self) -> bool:
        return self.keep == 0


class ShrinkPerturb(Reset):
    """Shrink and perturb (Ash and Adams, 2020, arXiv:1910.08475): a soft `Reset`.

    By default, `keep` is 0.8 and the optimiser's moments are left alone. The temperature changes
    only if a pattern names it.
    """

    keep: Fraction = 0.8
    moments: Fate = static("keep")

    reaches_scalars: ClassVar[bool] = False


class OptimizerReset(Intervention):
    """Resets the optimiser's moments for the selected weights, and changes no weight.

    Attributes:
        step_count: "reset" restarts the optimiser's step count too, and "keep" does not.
    """

    step_count: Fate = static("reset")

    reaches_scalars: ClassVar[bool] = True
    is_marked: ClassVar[bool] = True

    def apply(self, state: State, fresh: State, context: Context) -> tuple[State, Metrics]:
        masks = dict.fromkeys(context.weights(state), True)
        return reset_moments(state, masks, fresh, self.step_count == "reset"), {}


def _blend(old: Array, new: Array, keep: Array) -> Array:
    # 0 × inf is NaN, so without the `where` a full reset could not cure an infinite weight.
    return jnp.where(keep == 0, new, keep * old + (1 - keep) * new).astype(old.dtype)
