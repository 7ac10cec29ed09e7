"""Lets a user's agent keep a hyperparameter whose name a later release gave to a flag."""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxrl.config.pixel_flags import PixelFlags
from jaxrl.config.settings import Settings
from jaxrl.config.sweeps import Sweep, parsed
from jaxrl.fields import checked_values
from jaxrl.system.plugins import load_object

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


def own_keys_in(values: Mapping[str, Any]) -> frozenset[str]:
    """Returns the keys that are named as flags, but set the fields of the user's own agent.

    If `algo` is a sweep, the fields of all its agents count.
    """
    algo = parsed(values.get("algo"))
    names: set[str] = set()
    for agent_class in algo.values if isinstance(algo, Sweep) else [algo]:
        if isinstance(agent_class, str) and ":" in agent_class and values.keys() & NEWER_KEYS:
            agent_class = load_object(agent_class)
        names.update(getattr(agent_class, "__dataclass_fields__", ()))
    pixels = parsed(values.get("pixels", False))
    if names & NEWER_KEYS and "pixels" not in names and not isinstance(pixels, Sweep):
        pixels = checked_values(Settings, {"pixels": pixels}, "setting")["pixels"]
    return own_keys(names, pixels)


def without_own_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the config's values without those of `own_keys_in`, for code that looks for flags."""
    own = own_keys_in(values)
    return {key: value for key, value in values.items() if key not in own}


def stored_values(config: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Joins a config.json's agent with these of its flags, as the keys of a config file."""
    hyperparameters = config["hyperparameters"]
    own = own_keys(hyperparameters, flags["pixels"])
    values = {"algo": config["algo"], **hyperparameters, **flags}
    return values | {key: hyperparameters[key] for key in own}
