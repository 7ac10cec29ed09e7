"""`evaluate` of the object API, under the name that its scripts import."""

from jaxrl.compat.envs import evaluate

__all__ = ["evaluate"]
