"""The steps of agents whose actor and critics read the features of one net, "encoder"."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.fields import kind_and_options
from jaxrl.networks import Net, State, descend
from jaxrl.networks.pieces import map_in_pieces, mean_in_pieces
from jaxrl.types import Array, Batch, Metrics

_ROWS = 16  # that pass through all of an encoder's layers together, on a CPU


def features_of(state: State, observations: Any) -> Array:
    """Encodes observations as `(..., n)`. Features, which hold no image, are passed through."""
    has_images = any(x.dtype == jnp.uint8 for x in jax.tree.leaves(observations))
    return state["encoder"](observations) if has_images else observations


def encode_batch(encoder: Callable[[Any], Array], observations: Any) -> Array:
    """Computes `encoder(observations)`, `(batch_size, n)`, in the way that suits a large batch."""
    return map_in_pieces(encoder, observations, at_most=_ROWS)


def update_encoder_and_critic(
    agent: Any, state: State, batch: Batch, target: Array
) -> tuple[State, Array, Metrics]:
    """Takes one step on `agent.critic_loss` for both nets, with gradients from before either moves.

    Each image is encoded once. The encoder's gradient is summed over pieces of the batch, so that
    no activation of a convolution has to leave the cache.

    Args:
        agent: Has a `critic_lr`, and a `critic_loss(state, batch, target)` that is a mean over the
            rows of a batch whose observations are features.
        state: The agent's networks.
        batch: Transitions, whose observations are not encoded yet.
        target: The TD target, `(batch_size,)`.

    Returns:
        The new state, the features `(batch_size, n)` from before the step, and metrics.
    """

    def through_encoder(constants: Any, encoder: Net, batch: Batch, target: Array) -> Any:
        agent, heads = constants
        features = encoder(batch.observations)
        loss, _ = agent.critic_loss(heads, batch._replace(observations=features), target)
        return loss, features

    def encoder_loss(state: State) -> tuple[Array, Metrics]:
        heads = {name: net for name, net in state.items() if name != "encoder"}
        rows = len(target) if any(net.has_modes for net in heads.values()) else _ROWS
        inputs = (agent, heads), state["encoder"], batch, target
        loss, features = mean_in_pieces(through_encoder, *inputs, at_most=rows, has_aux=True)
        return loss, {"features": features}

    optimizer = agent.make_optimizer(agent.critic_lr)
    state, encoder = descend(state, "encoder", optimizer, encoder_loss)
    encoded = batch._replace(observations=encoder["features"])
    state, critic = descend(state, "critic", optimizer, agent.critic_loss, encoded, target)
    return state, encoded.observations, critic | {"encoder_gnorm": encoder["encoder_gnorm"]}


def misplaced_encoder(agent: Any) -> str | None:
    """Objects to the option "encoder" in the actor's or the critics' network, where it is idle."""
    for name in ("actor_network", "critic_network"):
        if "encoder" in kind_and_options(getattr(agent, name), "")[1]:
            return (
                f"{name} has the option encoder, but this agent's actor and critics share one. "
                "Give those options as --config.encoder."
            )
    return None
