"""Lets a user's agent keep a hyperparameter whose name a later release gave to a flag."""

from collections.abc import Iterable

from jaxrl.config.pixel_flags import PixelFlags

_IMAGE_FLAGS = frozenset(PixelFlags.__dataclass_fields__)
# Every flag that 0.1 did not have. A test keeps the list complete.
NEWER_FLAGS = _IMAGE_FLAGS | {
    *("tasks", "steps_per_task", "switch_clears", "switch_warm_up"),
    *("branch_from", "branch_step", "branch_parts", "branch_pause", "keep_steps"),
    *("hindsight", "hindsight_share", "goal_ends_episode", "goal_outcome"),
    *("sampler", "prefill_share", "age_horizon", "age_floor"),
    *("layout", "dataset_env", "callbacks", "tensorboard", "env_timeout"),
}
NEWER_KEYS = NEWER_FLAGS | {"branches", "timed"}  # with those that only a study has


def own_keys(hyperparameters: Iterable[str], pixels: bool) -> frozenset[str]:
    """Returns the names of flags that mean the agent's own hyperparameter in its config.

    With --pixels, flags such as `frame_stack` win, since the frames cannot be set up without them.
    """
    clashing = frozenset(NEWER_KEYS.intersection(hyperparameters))
    return clashing - _IMAGE_FLAGS if pixels and "pixels" not in clashing else clashing
