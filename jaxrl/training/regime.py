"""The settings that are compiled in, and the count of updates that follows from them."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxrl.buffers.base import Memory, Sampler
from jaxrl.buffers.hindsight import Hindsight
from jaxrl.buffers.own_sampler import make_sampler
from jaxrl.buffers.prefill import FixedShare, PrioritizedPrefill
from jaxrl.buffers.samplers import ByAge, ByTask, Pooled, Prioritized, Uniform
from jaxrl.buffers.stores import NStep, Ring, Store
from jaxrl.config.settings import Settings
from jaxrl.envs import EnvMaker
from jaxrl.networks.precision import bfloat16_matmuls
from jaxrl.types import Array, Spec


@dataclasses.dataclass(frozen=True)
class Regime:
    """The settings that a stack's compiled code depends on. JAX takes them as static.

    From `first_update_step` on, updates follow each step that is a multiple of `steps_per_epoch`.
    """

    spec: Spec
    batch_size: int
    updates_per_epoch: int
    first_update_step: int
    precision: str
    earlier_updates: int = 0  # made by the run whose networks these started from
    priming_updates: int = 0
    steps_per_epoch: int = 1
    num_envs: int = 1
    n_step: int = 1
    sampler: Sampler = Uniform()  # noqa: RUF009 (it is immutable)
    accelerated: bool = False  # whether the code is for a GPU or TPU; the job sets it
    # A user's sampler is made for the full buffer, so that its draws cannot depend on max_steps.
    sampler_capacity: int | None = None
    hindsight: Hindsight | None = None

    @classmethod
    def create(
        cls,
        spec: Spec,
        settings: Settings,
        earlier_updates: int = 0,
        data: Mapping[str, Any] | None = None,
        make_env: EnvMaker | None = None,
    ) -> Self:
        """Makes the regime. One that only counts updates needs no `data` or `make_env`."""
        return cls(
            spec,
            settings.batch_size,
            settings.epoch_updates,
            settings.first_update_step,
            settings.precision,
            earlier_updates,
            settings.priming_updates,
            settings.steps_per_epoch,
            settings.num_envs,
            settings.n_step,
            _sampler_for(settings, data["transitions"] if data and settings.prefill else 0),
            sampler_capacity=settings.replay_buffer_size if settings.sampler else None,
            hindsight=_hindsight_for(settings, make_env),
        )

    def store(self, stride: int | None = None) -> Store:
        """Returns the buffer's store. `stride` is the rows between one environment's steps."""
        return Ring() if self.n_step == 1 else NStep(self.n_step, stride or self.num_envs)

    def sampler_memory(self, capacity: int) -> Memory:
        """Returns the sampler's memory for a new run whose buffer has `capacity` rows."""
        return jax.tree.map(jnp.asarray, self.sampler.init(self.sampler_capacity or capacity))

    def updates_before(self, step: Array) -> Array:
        """Returns how many updates precede `step`, with `earlier_updates`. `step` may be traced."""
        length = self.steps_per_epoch
        epochs = (step - 1) // length - (self.first_update_step - 1) // length
        # A product, since `step` may be either a Python integer or a traced one.
        own = (epochs > 0) * (self.priming_updates + epochs * self.updates_per_epoch)
        return self.earlier_updates + own

    def updates_by(self, step: int) -> int:
        """Returns how many updates this run has made by the end of `step`, without earlier ones."""
        return int(self.updates_before(step + 1) - self.earlier_updates)

    @property
    def updates_follow_every_step(self) -> bool:
        """Whether each step from `first_update_step` on makes the same number of updates."""
        return self.steps_per_epoch == 1 and not self.priming_updates

    def has_updates(self, step: int) -> bool:
        return step >= self.first_update_step and step % self.steps_per_epoch == 0

    def matmul_precision(self) -> contextlib.AbstractContextManager[Any]:
        return bfloat16_matmuls() if self.precision == "bfloat16" else contextlib.nullcontext()


def _hindsight_for(settings: Settings, make_env: EnvMaker | None) -> Hindsight | None:
    if not (settings.hindsight and make_env and make_env.goals):
        return None
    return Hindsight(make_env.goals, settings.hindsight, settings.hindsight_share)


def _sampler_for(settings: Settings, prefill_rows: int) -> Sampler:
    if settings.sampler is not None:
        return make_sampler(settings.sampler)
    if settings.family is not None:
        return ByTask()
    share, has_prefill = settings.prefill_share, settings.prefill is not None
    if settings.prioritized:
        rule = Prioritized(
            settings.priority_exponent,
            settings.importance_exponent,
            settings.importance_updates,
            settings.replay_buffer_size,
        )
        return PrioritizedPrefill(rule, prefill_rows, share) if has_prefill else rule
    of_buffer: Sampler = Uniform()
    if settings.age_horizon:
        of_buffer = ByAge(settings.age_horizon, settings.age_floor, settings.num_envs)
    if share is not None:
        return FixedShare(share, of_buffer)
    return Pooled() if has_prefill else of_buffer
