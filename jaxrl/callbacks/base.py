"""The base class of callbacks."""

import dataclasses
from typing import ClassVar, dataclass_transform

from jaxrl.callbacks.events import Event


@dataclass_transform(kw_only_default=True)
class Callback:
    """Sees every event of one run, in the process that trains it, and may stop the run.

    A subclass is a dataclass: its annotated fields are the options that a config can set. Each run
    gets an instance of its own, which may keep any state. When the run resumes, a new instance is
    first shown all of the run's earlier rows, as `Logged` events with `replayed` set. State that
    depends only on the rows is therefore restored exactly.

    Attributes:
        may_stop: Set it to False in a callback that only watches. Otherwise training waits for
            each evaluation's scores, even with `--background_eval`.
    """

    may_stop: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, kw_only=True, eq=False)

    def __call__(self, event: Event) -> bool | None:
        """Handles one event.

        Args:
            event: A `Logged`, `Progress`, `Saved`, `Stopped`, `Failed` or `Note`. Each has the
                run's `seed`, `step`, `label` and `folder`.

        Returns:
            True to checkpoint the run at its present step and stop it. The answer to a replayed
            row is ignored.
        """
        return None

    def close(self) -> None:
        """Releases what the callback holds, after the run's last event in this launch."""
