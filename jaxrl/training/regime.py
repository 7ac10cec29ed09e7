"""The settings that are compiled in, and the count of updates that follows from them."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl.buffers.base import Memory, Sampler
from jaxrl.buffers.frame_rings import USUAL_EPISODE
from jaxrl.buffers.hindsight import Hindsight
from jaxrl.buffers.own_sampler import make_sampler
from jaxrl.buffers.prefill import FixedShare, PrioritizedPrefill
from jaxrl.buffers.samplers import ByAge, ByTask, Pooled, Prioritized, Uniform
from jaxrl.buffers.stores import NStep, Ring
from jaxrl.config.settings import Settings
from jaxrl.config.switching import Switching
from jaxrl.envs import EnvMaker
from jaxrl.networks.precision import bfloat16_matmuls
from jaxrl.types import Array, Spec


class Past(NamedTuple):
    """A branch's steps up to `step`, if its parent made their updates by another rule."""

    step: int
    regime: "Regime"
    surplus: int  # how many more updates that rule made than the branch's own would have


@dataclasses.dataclass(frozen=True)
class Regime:
    """The settings that a stack's compiled code depends on. JAX takes them as static.

    From `first_update_step` on, updates follow each step that is a multiple of `steps_per_epoch`,
    except in the pauses of a sequence.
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
    frames_on_host: bool = False
    expected_episode: int = USUAL_EPISODE  # in steps; it sizes the ring of frames at the start
    switching: Switching | None = None  # of a sequence of tasks
    past: Past | None = None
    forgotten_steps: int = 0  # the transitions of the first so many steps never reached this branch

    @classmethod
    def create(
        cls,
        spec: Spec,
        settings: Settings,
        earlier_updates: int = 0,
        data: Mapping[str, Any] | None = None,
        make_env: EnvMaker | None = None,
        time_limit: int | None = None,
    ) -> Self:
        """Makes the regime. One that only counts updates needs none of the last three."""
        # Runs share a stack only if their regimes are equal, so vectors ignore the time limit.
        longest = time_limit if spec.frames and time_limit else USUAL_EPISODE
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
            frames_on_host=settings.frames_on == "host",
            expected_episode=min(longest, USUAL_EPISODE),
            switching=Switching.of(vars(settings)),
        )

    def store(self, stride: int | None = None) -> Ring:
        """Returns the buffer's store. `stride` is the rows between one environment's steps."""
        return Ring() if self.n_step == 1 else NStep(self.n_step, stride or self.num_envs)

    def sampler_memory(self, capacity: int) -> Memory:
        """Returns the sampler's memory for a new run whose buffer has `capacity` rows."""
        return jax.tree.map(jnp.asarray, self.sampler.init(self.sampler_capacity or capacity))

    def updates_before(self, step: Array) -> Array:
        """Returns how many updates precede `step`, with `earlier_updates`. `step` may be traced."""
        past, length = self.past, self.steps_per_epoch
        if past and isinstance(step, int) and step <= past.step:  # only the host looks back
            return self.earlier_updates + past.regime.updates_before(step)
        epochs = (step - 1) // length - (self.first_update_step - 1) // length
        if pauses := self.pauses:
            epochs -= pauses.epochs_paused(step - 1, length)
        # A product, since `step` may be either a Python integer or a traced one.
        own = (epochs > 0) * (self.priming_updates + epochs * self.updates_per_epoch)
        return self.earlier_updates + self.surplus + own

    @property
    def surplus(self) -> int:
        """The updates to add to a branch's own count, so that it continues its parent's count."""
        return self.past.surplus if self.past else 0

    def updates_by(self, step: int) -> int:
        """Returns how many updates this run has made by the end of `step`, without earlier ones."""
        return int(self.updates_before(step + 1) - self.earlier_updates)

    def step_of_update(self, updates: Array) -> Array:
        """Inverts `updates_by`: returns the step of the run's own update `updates`, from 0."""
        uncounted = self.priming_updates + self.surplus
        epoch = jnp.maximum(updates - uncounted, 0) // max(self.updates_per_epoch, 1)
        epoch = (self.first_update_step - 1) // self.steps_per_epoch + epoch + 1
        if pauses := self.pauses:
            epoch += pauses.epochs_paused_before(epoch, self.steps_per_epoch)
        return epoch * self.steps_per_epoch

    @property
    def updates_follow_every_step(self) -> bool:
        """Whether every step outside a warm-up makes the same number of updates."""
        return self.steps_per_epoch == 1 and not self.priming_updates

    def has_updates(self, step: int) -> bool:
        return step % self.steps_per_epoch == 0 and self.after_warm_up(step) == step

    def after_warm_up(self, step: int) -> int:
        """Returns the first step from `step` on that lies outside any warm-up."""
        if (pauses := self.pauses) and pauses.is_pause(step):
            return int(pauses.cleared_steps(step) + pauses.warm_up)
        return max(step, self.first_update_step)

    def next_update_step(self, step: int) -> int:
        """Returns the first step after `step` that updates follow."""
        step += 1
        while not self.has_updates(step):
            step = self.after_warm_up(step + -step % self.steps_per_epoch)
        return step

    def acts_at_random(self, step: Array) -> Array:
        """Returns whether `step` has random actions. Trained networks need no first warm-up."""
        was_trained = self.earlier_updates or (self.past and self.updates_by(self.past.step))
        is_early = not was_trained and step < self.first_update_step
        return is_early | self.pauses.is_pause(step) if self.pauses else is_early

    def ends_task(self, step: Array) -> Array:
        """Returns whether `step` is the last of a task in a sequence, and so cuts episodes off."""
        return self.switching.ends_task(step) if self.switching else False

    def position(self, step: int) -> int:
        """Returns the position in the sequence of the task that trains `step`, or else 0."""
        return int(self.switching.position(step)) if self.switching else 0

    @property
    def clears_buffer(self) -> bool:
        """Whether `cleared_steps` can be above 0. If not, the compiled code leaves it out."""
        return bool(self.forgotten_steps or (self.switching and self.switching.clears_buffer))

    def cleared_steps(self, step: Array) -> Array:
        """Returns how many of the first steps are never drawn again, once `step` is stored.

        Their rows stay in the ring until they are overwritten. Samplers see a buffer whose row 0
        holds the first transition after them.
        """
        cleared = self.switching.cleared_steps(step) if self.switching else 0
        return cleared + (cleared < self.forgotten_steps) * (self.forgotten_steps - cleared)

    def kept_steps(self, step: Array) -> Array:
        """Returns how many steps have been stored since the buffer was last empty."""
        return step - self.cleared_steps(step) if self.clears_buffer else step

    @property
    def pauses(self) -> Switching | None:
        """The switches of a sequence, if updates pause after them."""
        return self.switching if self.switching and self.switching.warm_up > 1 else None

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
