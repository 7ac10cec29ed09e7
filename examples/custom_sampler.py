"""Favours recent transitions:  jaxrl train --config examples/custom_sampler.py"""

import jax

from jaxrl.buffers import Available, Draw, Sampler
from jaxrl.fields import Count
from jaxrl.types import Array


class Recent(Sampler):
    """Each row of a batch is the newest of `candidates` rows that are drawn evenly."""

    candidates: Count = 2

    def draw(self, _: None, key: Array, size: int, available: Available, update: Array) -> Draw:
        ages = jax.random.randint(key, (self.candidates, size), 0, available.buffer).min(axis=0)
        return Draw(buffer=available.rows_by_age(ages))


def get_config() -> dict:
    sampler = {"kind": Recent, "candidates": 3}
    return {"algo": "sac", "algo_label": "recent", "env_name": "Pendulum-v1", "sampler": sampler}
