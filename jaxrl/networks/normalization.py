"""Normalisation layers, whose running statistics change only while their own net is trained."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.types import Array


def _statistics(module: nn.Module, size: tuple[int]) -> tuple[Any, Any, Any]:
    mean = module.variable("batch_stats", "mean", jnp.zeros, size)
    variance = module.variable("batch_stats", "var", jnp.ones, size)
    return mean, variance, module.variable("batch_stats", "count", jnp.zeros, (), jnp.int32)


def _is_learning(module: nn.Module) -> bool:
    return module.is_mutable_collection("batch_stats") and not module.is_initializing()


class BatchNorm(nn.Module):
    """Batch normalisation (Ioffe and Szegedy, 2015, arXiv:1502.03167) of inputs `(..., features)`.

    It uses the batch's statistics while its net is trained, and its running ones otherwise.

    Attributes:
        momentum: The share of the running statistics that each batch leaves in place.
        epsilon: The constant that is added to each variance.
        unbiased: Whether the running variance takes the batch's times n / (n - 1), as in PyTorch.
            The batch itself is always normalised by its plain variance.
    """

    momentum: float = 0.99
    epsilon: float = 1e-3
    unbiased: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        rows, size = x.reshape(-1, x.shape[-1]), (x.shape[-1],)
        mean = self.variable("batch_stats", "mean", jnp.zeros, size)
        variance = self.variable("batch_stats", "var", jnp.ones, size)
        center, square = mean.value, variance.value
        if _is_learning(self):
            center, square = rows.mean(0), rows.var(0)
            correction = len(rows) / max(len(rows) - 1, 1) if self.unbiased else 1
            share = 1 - self.momentum
            mean.value = mean.value + share * (center - mean.value)
            variance.value = variance.value + share * (correction * square - variance.value)
        scale = self.param("scale", nn.initializers.ones, size)
        bias = self.param("bias", nn.initializers.zeros, size)
        gain = scale * jax.lax.rsqrt(square + self.epsilon)
        return ((rows - center[None]) * gain[None] + bias[None]).reshape(x.shape)


class BatchRenorm(nn.Module):
    """Batch renormalisation (Ioffe, 2017, arXiv:1702.03275) of inputs `(..., features)`.

    Attributes:
        momentum: The share of the running statistics that each batch leaves in place.
        warmup: For how many batches, at the start, this is plain batch normalisation.
        epsilon: The constant that is added to each variance.
        largest_ratio: The paper's r_max, which bounds the correction of the scale.
        largest_shift: The paper's d_max, which bounds the correction of the mean.
    """

    momentum: float = 0.99
    warmup: int = 100_000
    epsilon: float = 1e-3
    largest_ratio: float = 3.0
    largest_shift: float = 5.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        rows, size = x.reshape(-1, x.shape[-1]), (x.shape[-1],)
        mean, variance, count = _statistics(self, size)
        center, spread = mean.value, jnp.sqrt(variance.value + self.epsilon)
        if _is_learning(self):
            batch_mean, batch_variance = rows.mean(0), rows.var(0)
            batch_spread = jnp.sqrt(batch_variance + self.epsilon)
            ratio = (batch_spread / spread).clip(1 / self.largest_ratio, self.largest_ratio)
            shift = ((batch_mean - center) / spread).clip(-self.largest_shift, self.largest_shift)
            is_warm = count.value >= self.warmup
            ratio, shift = jax.lax.stop_gradient((jnp.where(is_warm, ratio, 1), is_warm * shift))
            spread = batch_spread / ratio
            center = batch_mean - shift * spread
            mean.value = mean.value + (1 - self.momentum) * (batch_mean - mean.value)
            variance.value = variance.value + (1 - self.momentum) * (
                batch_variance - variance.value
            )
            count.value = count.value + 1
        scale = self.param("scale", nn.initializers.ones, size)
        bias = self.param("bias", nn.initializers.zeros, size)
        return ((rows - center[None]) * (scale / spread)[None] + bias[None]).reshape(x.shape)


class RunningNorm(nn.Module):
    """Standardises inputs `(..., features)` by their mean and variance over recent batches.

    Batches are drawn from the whole buffer, so the statistics follow all the data that it holds.

    Attributes:
        window: Roughly how many batches the statistics cover.
        epsilon: The constant that is added to the variance.
    """

    window: int = 1000
    epsilon: float = 1e-8

    @nn.compact
    def __call__(self, x: Array) -> Array:
        rows, size = x.reshape(-1, x.shape[-1]), (x.shape[-1],)
        mean, variance, count = _statistics(self, size)
        if _is_learning(self):
            batch = jax.lax.stop_gradient(rows)
            count.value = jnp.minimum(count.value + 1, self.window)
            share, shift = 1 / count.value, batch.mean(0) - mean.value
            mean.value = mean.value + share * shift
            variance.value = variance.value + share * (
                batch.var(0) + (1 - share) * shift**2 - variance.value
            )
        spread = jnp.sqrt(variance.value + self.epsilon)
        return ((rows - mean.value[None]) / spread[None]).reshape(x.shape)
