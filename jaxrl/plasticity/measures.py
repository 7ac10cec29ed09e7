"""Measures of plasticity on plain arrays."""

from collections.abc import Sequence

import numpy as np

from jaxrl.types import Array

SRANK_SHARE = 0.99


def is_dormant(activations: Array, threshold: Array) -> Array:
    """Which units of `(..., samples, units)` are dormant, as `(..., units)`; at 0, which are dead.

    A unit's mean |activation| is compared with `threshold` times the layer's average of that.
    """
    sizes = abs(activations).mean(-2)
    return sizes <= threshold * sizes.mean(-1, keepdims=True)


def ranks(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The effective rank and the srank of `(..., samples, features)`, both `(...)`.

    With p = σ / Σσ, those are exp(-Σ p log p), and the fewest of the p that add up to 0.99.
    """
    if not np.isfinite(features).all():
        return np.full(features.shape[:-2], np.nan), np.full(features.shape[:-2], np.nan)
    # From the smaller Gram matrix, which in float64 is accurate enough, and quicker than an SVD.
    matrix = features.astype(float)
    matrix = matrix if matrix.shape[-2] >= matrix.shape[-1] else matrix.swapaxes(-1, -2)
    values = np.sqrt(np.linalg.eigvalsh(matrix.swapaxes(-1, -2) @ matrix).clip(min=0))[..., ::-1]
    total = values.sum(-1, keepdims=True)
    shares, has_any = values / np.where(total > 0, total, 1), total[..., 0] > 0
    entropy = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(-1)
    return has_any * np.exp(entropy), has_any * (1 + (shares.cumsum(-1) < SRANK_SHARE).sum(-1))


def overestimation(
    values: Sequence[np.ndarray], rewards: Sequence[np.ndarray], discount: float
) -> float:
    """By how much a critic's values exceed the discounted returns that followed, on average.

    Each episode gives `(steps,)` rewards and values; one that was cut off also gives the value of
    its last observation. That stands in for the rewards that were never seen, and hides the share
    γ^(steps left) of an error. So the mean is scaled up by what is hidden: a critic that is too
    high by b everywhere scores b.
    """
    excess = visible = 0.0
    for estimates, paid in zip(values, rewards, strict=True):
        is_cut_off = len(estimates) > len(paid)
        # How often each reward counts, within the returns of all the steps up to its own.
        counts = np.cumsum(discount ** np.arange(len(paid), dtype=float))
        hidden = is_cut_off * discount * counts[-1]
        excess += estimates[: len(paid)].sum() - counts @ paid - hidden * estimates[-1]
        visible += len(paid) - hidden
    return float(excess / visible) if visible > 0 else np.nan
