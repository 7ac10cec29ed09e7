"""Turns a tree of observations into the inputs of a `Trunk`'s module, and encodes its images."""

import dataclasses
from typing import Annotated, Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.errors import UserError
from jaxrl.fields import Choice, Count, Finite, checked_values, such_that
from jaxrl.networks.encoders import Channels, ConvEncoder, TreeEncoder, make_encoder
from jaxrl.networks.layers import dense
from jaxrl.networks.trees import Parts, flattened, has_images, leading_shape
from jaxrl.types import Array, Spec


class ImageFeatures(ConvEncoder):
    """A network's default encoder: convolutions, and then Dense, LayerNorm and tanh.

    The last three keep a critic's few action values from being lost among thousands of features.

    Attributes:
        features: The width of that Dense layer. None leaves all three out.
    """

    channels: Channels = (32, 32, 64, 64)
    center: Finite = 0.5
    flatten: Annotated[bool, such_that(bool, "True, since hidden layers take vectors")] = True
    features: Count | None = 64

    @nn.compact
    def __call__(self, images: Array) -> Array:
        x = super().__call__(images)
        if self.features is None:
            return x
        return jnp.tanh(nn.LayerNorm(name="norm")(dense(self.features, "features", gain=1.0)(x)))


@dataclasses.dataclass(frozen=True)
class _Option:
    encoder: Choice


@dataclasses.dataclass(frozen=True)
class TreeInputs:
    """Converts a tree of observations to a module's arguments. Call it inside a flax module.

    Attributes:
        parts: The spec's `observation_parts`.
        encoder: The module for each image, or None if there are none, or the tree stays whole.
        stays_whole: Whether the module takes the tree itself, and not one vector.
    """

    parts: Parts
    encoder: nn.Module | None = None
    stays_whole: bool = False

    @classmethod
    def create(
        cls, spec: Spec | None, kind: str, module: type[nn.Module], encoder: Choice | None
    ) -> Self | None:
        """Returns the converter for one network, or None if observations are vectors.

        Args:
            spec: The environment's spec, if it is known.
            kind: The network's name, for messages.
            module: Its class. With the class constant `takes_tree`, it gets the tree itself.
            encoder: Its option "encoder", if it has that.

        Raises:
            UserError: If the network or the option does not suit the observations.
        """
        stays_whole, frames = getattr(module, "takes_tree", False), spec and spec.frames
        is_encoded = bool(frames and frames.images) and not stays_whole
        if encoder is not None and not is_encoded:
            why = "takes the tree itself" if stays_whole else "gets no images without --pixels"
            raise UserError(f"The network {kind} has the option encoder, but {why}. Leave it out.")
        if not (spec and frames):
            if stays_whole:
                raise UserError(
                    f"The network {kind} takes a tree, but the observations are flat vectors. Add "
                    "--keep_structure or --pixels."
                )
            return None
        if is_encoded and "grid_shape" in module.__dataclass_fields__:
            raise UserError(
                f"The network {kind} reads a grid from a flat vector, but with --pixels any "
                "network has convolutions in front. Choose them as in "
                "{'kind': 'mlp', 'encoder': {'channels': (32, 64)}}."
            )
        per_image = _made("conv" if encoder is None else encoder) if is_encoded else None
        return cls(spec.observation_parts, per_image, stays_whole)

    def __call__(self, observations: Any, *others: Array) -> tuple[Any, ...]:
        """Returns the module's arguments: one vector, or the tree and then `others`."""
        if self.stays_whole:
            return (_repeated_like(observations, self.parts, others), *others)
        if self.encoder is not None and has_images(observations):
            observations = TreeEncoder(self.encoder, name="encoder")(observations)
        elif self.encoder is None and self._is_tree(observations):
            observations = flattened(observations, self.parts)
        return (jnp.concatenate([_repeated_like(observations, (), others), *others], -1),)

    def _is_tree(self, observations: Any) -> bool:
        """Returns whether these are observations, and not features from the agent's own encoder."""
        if isinstance(observations, dict | tuple):
            return True
        path, shape, categories = self.parts[0]
        ending = observations.shape[observations.ndim - len(shape) :]
        return not (path or categories) and ending == shape


def _made(choice: Choice) -> nn.Module:
    choice = checked_values(_Option, {"encoder": choice}, "option")["encoder"]
    return make_encoder(choice, {"conv": ImageFeatures})


def _repeated_like(observations: Any, parts: Parts, others: tuple[Array, ...]) -> Any:
    """Broadcasts the leading axes of the observations to those of the other inputs."""
    own = leading_shape(observations, parts)
    wanted = jnp.broadcast_shapes(own, *(x.shape[:-1] for x in others))
    return jax.tree.map(lambda x: jnp.broadcast_to(x, wanted + x.shape[len(own) :]), observations)
