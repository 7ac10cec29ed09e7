"""Replay for one run. A store keeps transitions, and a `Sampler` chooses which rows to draw."""

from jaxrl.buffers.base import Available, Draw, Sampler

__all__ = ["Available", "Draw", "Sampler"]
