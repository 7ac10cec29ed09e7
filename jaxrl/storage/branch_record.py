"""What a branch's config.json says about its parent, so that the branch stands alone."""

from collections.abc import Mapping
from typing import Any, Self

import pydantic

# The keys of the parent's config.json that a branch keeps.
_OF_THE_PARENT = ("algo", "hyperparameters", "settings", "seeds", "branch")


class ParentRecord(pydantic.BaseModel, strict=True):
    """The parent's config at the time of branching. Its `branch` leads to earlier ancestors."""

    algo: str
    hyperparameters: dict[str, Any]
    settings: dict[str, Any]
    seeds: list[int]
    branch: "BranchRecord | None" = None

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{key: config[key] for key in _OF_THE_PARENT if key in config})


class BranchRecord(pydantic.BaseModel, strict=True):
    """The value of `branch` in config.json."""

    id: str  # of the parent's folder
    step: int
    updates: int  # made by the end of `step`, without those of any `init_from`
    # These two replace the settings of the same names in counting the updates after `step`.
    first_update_step: int
    priming_updates: int
    forgotten_steps: int  # the transitions of the first so many steps never reached the branch
    parent: ParentRecord

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self | None:
        """Returns the record in a config.json, or None if that is not a branch's."""
        return cls(**config["branch"]) if config.get("branch") else None
