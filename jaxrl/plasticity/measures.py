"""Measures of plasticity on plain arrays."""

from collections.abc import Sequence

import numpy as np

from jaxrl.types import Array

SRANK_SHARE = 0.99


def is_dormant(activations: Array, threshold: Array) -> Array:
    """Finds the dormant units of a layer.

    Args:
        activations: `(..., samples, units)`.
        threshold: A unit is dormant if its mean |activation| is at most this share of the layer's.
            A threshold of 0 finds the dead units.

    Returns:
        A boolean mask, `(..., units)`.
    """
    sizes = abs(activations).mean(-2)
    return sizes <= threshold * sizes.mean(-1, keepdims=True)


def ranks(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Computes the effective rank and the srank of a matrix of features.

    With singular values σ and p = σ / Σσ, the effective rank is exp(-Σ p log p). The srank is the
    smallest number of the p that add up to 0.99.

    Args:
        features: `(..., samples, features)`.

    Returns:
        The effective rank and the srank, each `(...)`. Both are NaN if any feature is not finite.
    """
    if not np.isfinite(features).all():
        return np.full(features.shape[:-2], np.nan), np.full(features.shape[:-2], np.nan)
    # The smaller Gram matrix gives σ faster than an SVD does, and accurately enough in float64.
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
    """Computes the mean amount by which a critic's values exceed the returns that followed.

    If a time limit cut an episode off, the value of its last observation stands in for the rewards
    that were never seen. That hides the share γ^(steps left) of an error, so the mean is scaled up
    to compensate: a critic that is too high by b everywhere scores b.

    Args:
        values: For each episode, the critic's values `(steps,)`, or `(steps + 1,)` if it was cut
            off.
        rewards: For each episode, the rewards `(steps,)`.
        discount: The discount factor γ.

    Returns:
        The mean excess, or NaN if all of it is hidden.
    """
    excess = visible = 0.0
    for estimates, paid in zip(values, rewards, strict=True):
        is_cut_off = len(estimates) > len(paid)
        # Each reward's total weight in the discounted returns of the steps up to its own.
        counts = np.cumsum(discount ** np.arange(len(paid), dtype=float))
        hidden = discount * counts[-1] if is_cut_off else 0.0
        excess += estimates[: len(paid)].sum() - counts @ paid - hidden * estimates[-1]
        visible += len(paid) - hidden
    return float(excess / visible) if visible > 0 else np.nan
