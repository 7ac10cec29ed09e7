"""`make_env` of the object API, under the name that its scripts import."""

from jaxrl.compat.envs import make_env

__all__ = ["make_env"]
