"""When a sequence switches its task, and what that does to the buffer and the count of updates.

Everything follows from the step, so a resume restores nothing. Steps count from 1. They may be
Python integers or traced ones, which is why the code multiplies by conditions.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

Step = Any  # a Python integer, or a traced one


@dataclasses.dataclass(frozen=True)
class Switching:
    """The switches of a sequence. They do not depend on its tasks, or on their number.

    Attributes:
        steps_per_task: A switch follows each multiple of this.
        clears_buffer: Whether each task begins with an empty buffer.
        warm_up: The step of each later task, from 1, at which updates resume.
    """

    steps_per_task: int
    clears_buffer: bool = False
    warm_up: int = 1

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self | None:
        """Reads settings by name, as config.json holds them. Returns None without `--tasks`."""
        if not settings.get("tasks"):
            return None
        if "buffer" not in settings["switch_clears"]:
            return cls(settings["steps_per_task"])
        given = settings["switch_warm_up"]
        warm_up = settings["start_training"] if given is None else given
        return cls(settings["steps_per_task"], True, max(warm_up, 1))

    def position(self, step: Step) -> Step:
        """Returns the position, from 0, of the task that trains `step`. Step 0 has the first."""
        return (step > 0) * ((step - 1) // self.steps_per_task)

    def ends_task(self, step: Step) -> Step:
        """Returns whether `step` is the last of a task."""
        return (step > 0) & (step % self.steps_per_task == 0)

    def next_after(self, step: int, updates_by: Any = None) -> int:
        """Returns the first step after `step` that ends a task, like an intervention's schedule."""
        return step + self.steps_per_task - step % self.steps_per_task

    def cleared_steps(self, step: Step) -> Step:
        """Returns how many of the first steps have left the buffer, when `step` has been stored."""
        return self.position(step) * self.steps_per_task if self.clears_buffer else 0

    def is_pause(self, step: Step) -> Step:
        """Returns whether `step` is in a later task's warm-up: a random action, and no update."""
        length = self.steps_per_task
        return (step > length) & ((step - 1) % length + 1 < self.warm_up)

    def epochs_paused(self, step: Step, steps_per_epoch: int) -> Step:
        """Returns how many rounds of updates the pauses have left out by the end of `step`."""
        each = (self.warm_up - 1) // steps_per_epoch
        finished, begun = step // self.steps_per_task, step % self.steps_per_task // steps_per_epoch
        return (finished > 0) * (finished * each - (begun < each) * (each - begun))

    def epochs_paused_before(self, epoch: Step, steps_per_epoch: int) -> Step:
        """Inverts `epochs_paused`: counts those before the round that would else be `epoch`.

        Round n, from 1, follows step n × `steps_per_epoch` in a run with no pauses.
        """
        each, in_all = (self.warm_up - 1) // steps_per_epoch, self.steps_per_task // steps_per_epoch
        return (epoch > in_all) * ((epoch - in_all - 1) // (in_all - each) + 1) * each
