"""The flag with which a training command tells its cost. No result folder records it."""

import dataclasses

from jaxrl.config.flag_types import flag


@dataclasses.dataclass(frozen=True)
class CostFlags:
    """What `jaxrl train`, `offline` and `regress` take beside the settings."""

    dry_run: bool = flag(
        False, "time a few steps, print the hours, memory and disk of the whole, and train nothing"
    )
