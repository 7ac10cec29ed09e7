"""The defaults that have changed since a release, with the values that they had before.

Each folder records the edition of the defaults that it began under. The same command goes on
training it with that edition's values, which `launch/kept_defaults.py` puts into the config.

To change a class's default, or to add a field whose default is a new rule, add a line to `CHANGES`.
To change only a packaged config, give the value as a `NewDefault`.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

# Increase this with the first change after a release.
EDITION = 2


class Change(NamedTuple):
    """One changed default. It also holds for subclasses of its owner."""

    owner: str  # the name of a class: "Settings", an agent or an intervention
    key: str
    before: Any  # for a new field, the value that does what was done without it
    edition: int  # the first one with the new default
    reason: str  # a sentence for users of older folders; "" if the change needs no note


CHANGES = (
    # Trying the environment out gives the note for this one, where there is a mask.
    Change("DQN", "action_mask", False, 2, ""),
    Change("ReDo", "step_count", "reset", 2, "Restarting the count lowers the learning rate."),
    Change("ContinualBackprop", "step_count", "keep", 2, "New units then take too large steps."),
    Change("CrossQ", "target_entropy_per_dimension", -0.5, 2, "The authors' is -1."),
    Change("CrossQ", "log_std_bounds", "squash", 2, "The authors clip the log deviation."),
    Change("CrossQ", "temp_b1", None, 2, "The authors' is 0.9."),
    Change("BRO", "disagreement", "means", 2, "The authors' explorer is more optimistic."),
    Change("BRO", "temp_b1", None, 2, "The authors' is 0.5."),
    Change("HyperZero", "embedding_init", "uniform_kernels", 2, "The authors' start differs."),
    # The dataset's reader gives the notes for these two, where a file is affected.
    Change("Settings", "layout", "plain", 2, ""),
    Change("Settings", "dataset_env", False, 2, ""),
    Change("IQL", "min_log_std", -10.0, 2, "The authors' floor is -5."),
)


class NewDefault(str):
    """Text in a packaged config that replaces an earlier edition's value.

    It behaves as plain text. Its type tells it from the same text that a user has typed, even after
    the user's config has been built on the packaged one.
    """

    before: str
    edition: int
    reason: str

    def __new__(cls, value: str, before: str = "", edition: int = 0, reason: str = "") -> Self:
        text = super().__new__(cls, value)
        text.before, text.edition, text.reason = before, edition, reason
        return text


def edition_of(stored: Mapping[str, Any]) -> int:
    """Returns the edition of the defaults that a folder began under, given its config.json."""
    return stored.get("defaults_edition", 1)


def changes_of(cls: type) -> Iterator[Change]:
    """Yields the changes to the defaults of a class and its bases, the oldest first."""
    owners = {base.__name__ for base in cls.__mro__ if base.__module__.startswith("jaxrl.")}
    for change in sorted(CHANGES, key=lambda change: change.edition):
        if change.owner in owners:
            yield change


def first_defaults(cls: type) -> dict[str, Any]:
    """Returns the first value of each of a class's changed defaults.

    A stored folder or policy that lacks one of these keys is older than the key, so it was trained
    with the value given here.
    """
    return {change.key: change.before for change in reversed(list(changes_of(cls)))}
