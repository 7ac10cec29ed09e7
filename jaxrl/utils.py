"""Offers `make_env` where scripts written for the object API import it from."""

from jaxrl.compat.envs import make_env

__all__ = ["make_env"]
