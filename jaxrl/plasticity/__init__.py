"""Interventions on an agent's networks, and diagnostics of them, for any algorithm."""

from jaxrl.hyperparameters import static
from jaxrl.plasticity.base import Context, Intervention, Memory, Regularizer
from jaxrl.plasticity.continual_backprop import ContinualBackprop
from jaxrl.plasticity.l2_init import L2Init
from jaxrl.plasticity.redo import ReDo
from jaxrl.plasticity.resets import OptimizerReset, Reset, ShrinkPerturb
from jaxrl.plasticity.schedules import Schedule
from jaxrl.plasticity.weights import Weights, reset_moments, weights_of, with_weights

__all__ = [
    "Context",
    "ContinualBackprop",
    "Intervention",
    "L2Init",
    "Memory",
    "OptimizerReset",
    "ReDo",
    "Regularizer",
    "Reset",
    "Schedule",
    "ShrinkPerturb",
    "Weights",
    "reset_moments",
    "static",
    "weights_of",
    "with_weights",
]
