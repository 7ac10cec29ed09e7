"""flax.linen modules, their distributions, and `Net`, the unit that an agent's state is made of."""

from jaxrl.networks.distributions import TanhNormal
from jaxrl.networks.modules import MLP, Critics, DeterministicActor, GaussianActor, Temperature
from jaxrl.networks.net import Net, State, descend, move_targets

__all__ = [
    "MLP",
    "Critics",
    "DeterministicActor",
    "GaussianActor",
    "Net",
    "State",
    "TanhNormal",
    "Temperature",
    "descend",
    "move_targets",
]
