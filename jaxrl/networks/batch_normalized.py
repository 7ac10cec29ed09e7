"""The hidden layers of XQC and FlashSAC, which normalise by the batch before every ReLU."""

import flax.linen as nn

from jaxrl.fields import Count
from jaxrl.networks.layers import Blocks, dense_without_bias
from jaxrl.networks.normalization import BatchNorm
from jaxrl.types import Array


class XQCNet(nn.Module):
    """XQC's network: BatchNorm on the inputs, and then ReLU(BatchNorm(Dense(x))) for each layer.

    Attributes:
        hidden_dims: The width of each layer.
    """

    hidden_dims: tuple[Count, ...]

    @nn.compact
    def __call__(self, x: Array) -> Array:
        x = BatchNorm(name="input_norm")(x)
        for index, width in enumerate(self.hidden_dims):
            x = dense_without_bias(width, f"hidden_{index}")(x)
            x = nn.relu(BatchNorm(name=f"norm_{index}")(x))
        return x


class FlashNet(nn.Module):
    """FlashSAC's residual network, between a BatchNorm on the inputs and a final RMSNorm.

    Each block adds two layers of ReLU(BatchNorm(Dense(x))), and is four times as wide inside.

    Attributes:
        hidden_dims: The width, repeated once for each block.
    """

    hidden_dims: Blocks

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def norm(name: str) -> BatchNorm:
            return BatchNorm(epsilon=1e-5, unbiased=True, name=f"{name}_norm")

        def layer(x: Array, width: int, name: str) -> Array:
            return nn.relu(norm(name)(dense_without_bias(width, name)(x)))

        x = dense_without_bias(self.hidden_dims[0], "embedding")(norm("input")(x))
        for index, width in enumerate(self.hidden_dims):
            x += layer(layer(x, 4 * width, f"hidden_{index}"), width, f"projection_{index}")
        return nn.RMSNorm(epsilon=1e-6, name="final_norm")(x)
