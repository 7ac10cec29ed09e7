"""When to replace an agent's networks with fresh ones (Nikishin et al., 2022, arXiv:2205.07802)."""

import dataclasses
from typing import Self


@dataclasses.dataclass(frozen=True)
class ResetSchedule:
    """A reset follows step `first`, and then every `period` steps."""

    first: int
    period: int

    @classmethod
    def after_updates(
        cls, updates: int, updates_per_step: int, first_update_step: int, eval_interval: int
    ) -> Self:
        """Resets at the first evaluation after more than `updates` updates since the last reset.

        With evaluation off (`eval_interval` 0) there is nothing to wait for.
        """
        steps = updates // updates_per_step + 1

        def round_up(step: int) -> int:
            return step + -step % (eval_interval or 1)

        return cls(round_up(first_update_step - 1 + steps), round_up(steps))

    def is_due(self, step: int) -> bool:
        return self.next_after(step - 1) == step

    def next_after(self, step: int) -> int:
        if step < self.first:
            return self.first
        return step + self.period - (step - self.first) % self.period
