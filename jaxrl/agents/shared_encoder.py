"""The base class of agents whose actor and critics read the features of one image encoder."""

from collections.abc import Callable
from typing import Any, ClassVar

import optax

from jaxrl.agents.base import Agent
from jaxrl.agents.losses import mean_values, squared_error
from jaxrl.fields import Choice, Count, CountOrZero, kind_and_options
from jaxrl.hyperparameters import static
from jaxrl.networks import Net, State, descend
from jaxrl.networks.pieces import map_in_pieces, mean_in_pieces
from jaxrl.types import Array, Batch, Metrics

_ROWS = 16  # on a CPU, this many rows at a time pass through the encoder, and stay in the cache


class SharedEncoder(Agent):
    """A base class for agents whose actor and critics share one encoder, which the critics train.

    `init` must create the nets "encoder", from `TreeEncoder.create(self.encoder)`, and "critic".
    `update` calls `update_encoder_and_critic`. Among several base classes, list this one first.

    Attributes:
        encoder: The network for each image: "conv", a `module:Class` or a dict of options.
        latent_dim: The width of the `Bottleneck` through which each other net reads the features.
    """

    random_shift: CountOrZero = static(4)
    encoder: Choice = static("conv")
    latent_dim: Count = static(50)

    needs_pixels: ClassVar[bool] = True

    def encode_batch(self, encoder: Callable[[Any], Array], observations: Any) -> Array:
        """Computes `encoder(observations)`, in the way that is quickest for a large batch.

        Args:
            encoder: The net, or its `apply_target`.
            observations: A tree with leaves `(batch_size, ...)`.

        Returns:
            Features, `(batch_size, n)`.
        """
        return map_in_pieces(encoder, observations, at_most=_ROWS)

    def critic_loss(self, state: State, batch: Batch, target: Array) -> tuple[Array, Metrics]:
        """Regresses every critic on the TD target y, given a batch whose observations are features.

        mean Σᵢ (Qᵢ(f(s), a) - y)²

        It may get a part of the batch, so it must be a mean over rows.
        """
        q = state["critic"](batch.observations, batch.actions)
        loss, metrics = squared_error(q, target, batch)
        return loss, metrics | mean_values(q)

    def update_encoder_and_critic(
        self, state: State, optimizer: optax.GradientTransformation, batch: Batch, target: Array
    ) -> tuple[State, Array, Metrics]:
        """Takes one step on `critic_loss` for both nets, with gradients from before either moves.

        Args:
            state: The agent's networks.
            optimizer: The optimiser of both nets.
            batch: Transitions, whose observations are not encoded yet. Each is encoded once.
            target: The TD target, `(batch_size, ...)`.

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
            inputs = (self, heads), state["encoder"], batch, target
            loss, features = mean_in_pieces(through_encoder, *inputs, at_most=rows, has_aux=True)
            return loss, {"features": features}

        state, encoder = descend(state, "encoder", optimizer, encoder_loss)
        encoded = batch._replace(observations=encoder["features"])
        state, critic = descend(state, "critic", optimizer, self.critic_loss, encoded, target)
        return state, encoded.observations, critic | {"encoder_gnorm": encoder["encoder_gnorm"]}

    def mistake(self) -> str | None:
        for name in ("actor_network", "critic_network"):
            if "encoder" in kind_and_options(getattr(self, name, "mlp"), "")[1]:
                return (
                    f"{name} has the option encoder, but this agent's actor and critics share one. "
                    "Give those options as --config.encoder."
                )
        return super().mistake()
