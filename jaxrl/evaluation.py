"""Offers `evaluate` where scripts written for the object API import it from."""

from jaxrl.compat.envs import evaluate

__all__ = ["evaluate"]
