"""Interventions on an agent's networks, and diagnostics of them, for any algorithm."""

from jaxrl.hyperparameters import static
from jaxrl.plasticity.base import Intervention, Memory, Regularizer, StatefulIntervention
from jaxrl.plasticity.context import Context
from jaxrl.plasticity.continual_backprop import ContinualBackprop
from jaxrl.plasticity.injection import Injection
from jaxrl.plasticity.l2_init import L2Init
from jaxrl.plasticity.normalize_and_project import NormalizeAndProject
from jaxrl.plasticity.redo import ReDo
from jaxrl.plasticity.resets import OptimizerReset, Reset, ShrinkPerturb
from jaxrl.plasticity.schedules import Schedule
from jaxrl.plasticity.weights import Weights, reset_moments, weights_of, with_weights

__all__ = [
    "Context",
    "ContinualBackprop",
    "Injection",
    "Intervention",
    "L2Init",
    "Memory",
    "NormalizeAndProject",
    "OptimizerReset",
    "ReDo",
    "Regularizer",
    "Reset",
    "Schedule",
    "ShrinkPerturb",
    "StatefulIntervention",
    "Weights",
    "reset_moments",
    "static",
    "weights_of",
    "with_weights",
]
