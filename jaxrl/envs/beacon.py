"""Shows a parent which simulator its child is running, in case that one crashes or hangs."""

import mmap
import os
import weakref

from jaxrl.system.processes import shared_memory_file

IDLE = -1
_BYTES = 3 * 8  # a group, an environment and a count of calls


class Beacon:
    """A few numbers in shared memory, which can be sent to a child that inherits `descriptor`."""

    def __init__(self, descriptor: int | None = None) -> None:
        self.descriptor = (
            shared_memory_file("jaxrl-beacon", _BYTES) if descriptor is None else descriptor
        )
        self._numbers = memoryview(mmap.mmap(self.descriptor, _BYTES)).cast("q")
        if descriptor is None:
            weakref.finalize(self, os.close, self.descriptor)
            self.announce(IDLE)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Beacon, (self.descriptor,)

    def announce(self, env: int, group: int = 0) -> None:
        """Records, in the child, that a call to `env` begins. `IDLE` means that none is running."""
        numbers = self._numbers
        numbers[0], numbers[1], numbers[2] = group, env, numbers[2] + 1

    @property
    def calls(self) -> int:
        """A count that changes whenever a call begins or ends."""
        return self._numbers[2]

    def running(self) -> tuple[int, int] | None:
        """Returns the group and the environment whose call has not ended, if there is one."""
        group, env, _ = self._numbers
        return None if env == IDLE else (group, env)
