"""Flax modules, action distributions, and `Net`, which holds one network of an agent's state."""

from jaxrl.networks.augmentation import random_shift
from jaxrl.networks.categorical import Categorical, CategoricalCritics
from jaxrl.networks.convolutions import conv
from jaxrl.networks.distributions import (
    Normal,
    TanhMixture,
    TanhNormal,
    best_action,
    epsilon_greedy,
    repeated,
)
from jaxrl.networks.encoders import Bottleneck, ConvEncoder, TreeEncoder
from jaxrl.networks.modules import (
    ActionScores,
    Critic,
    Critics,
    DeterministicActor,
    GaussianActor,
    MixtureActor,
    SharedStdActor,
    Temperature,
)
from jaxrl.networks.net import Net, State, copy_targets, descend, move_targets
from jaxrl.networks.normalization import BatchNorm
from jaxrl.networks.projection import UnitNorm
from jaxrl.networks.trees import for_each_action, joined, rows_of
from jaxrl.networks.trunks import MLP, Trunk

__all__ = [
    "MLP",
    "ActionScores",
    "BatchNorm",
    "Bottleneck",
    "Categorical",
    "CategoricalCritics",
    "ConvEncoder",
    "Critic",
    "Critics",
    "DeterministicActor",
    "GaussianActor",
    "MixtureActor",
    "Net",
    "Normal",
    "SharedStdActor",
    "State",
    "TanhMixture",
    "TanhNormal",
    "Temperature",
    "TreeEncoder",
    "Trunk",
    "UnitNorm",
    "best_action",
    "conv",
    "copy_targets",
    "descend",
    "epsilon_greedy",
    "for_each_action",
    "joined",
    "move_targets",
    "random_shift",
    "repeated",
    "rows_of",
]
