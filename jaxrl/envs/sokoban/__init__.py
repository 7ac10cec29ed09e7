"""Sokoban, written in JAX."""

from jaxrl.envs.sokoban.game import Sokoban

__all__ = ["Sokoban"]
