"""Which runs may share a stack, and which stacks may share a process."""

import collections
import dataclasses
import json
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import jax

from jaxrl.launch.experiment import Experiment
from jaxrl.training.schedule_table import table_of

T = TypeVar("T")

# The runs of one stack may differ in these settings.
_OF_EACH_RUN = (
    *("seed", "num_seeds", "seeds", "save_dir", "algo_label", "exp"),
    *("interventions", "resets", "reset_interval", "branch_from", "branch_parts"),
)
# A run whose environments are on the host has simulators of its own, and so may have its own task.
_OF_EACH_TASK = ("env_name", "env_kwargs", "action_repeat", "max_episode_steps")


def stack_key(experiment: Experiment) -> Hashable:
    """Returns a key that is equal for experiments whose runs may share a stack."""
    goals = experiment.make_env and experiment.make_env.goals  # hindsight compiles their rule in
    return experiment.spec.normalized_by(None), goals, _compiled_and_set(experiment)


def program_key(experiment: Experiment) -> Hashable:
    """Returns `stack_key` with the regime, which is known only once a branch has its past."""
    return stack_key(experiment), experiment.regime


def job_key(experiment: Experiment) -> Hashable:
    """Returns a key that is equal for experiments whose stacks may share a process.

    Tasks of different shapes may share one if they run on the host.
    """
    if _has_own_task(experiment):
        return _compiled_and_set(experiment, "vmap_width")
    return program_key(experiment)


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Returns the items with equal keys together, in the order in which they first appear."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _has_own_task(experiment: Experiment) -> bool:
    return experiment.env_is_on_host and not (experiment.data or experiment.tasks)


def _compiled_and_set(experiment: Experiment, *ignored: str) -> Hashable:
    """Returns what is compiled in, and the settings that a stack's runs must have in common."""
    own = (*_OF_EACH_RUN, *(_OF_EACH_TASK if _has_own_task(experiment) else ()), *ignored)
    settings = dataclasses.asdict(experiment.settings) | dict.fromkeys(own)
    parts = (experiment.agent, experiment.plan.regularizers)
    # A run's program must follow from its own config, or its bits could depend on its neighbours.
    table = table_of(parts)
    compiled = jax.tree.structure(parts), table and table.counts.shape
    return compiled, _has_own_task(experiment), json.dumps(settings, sort_keys=True)
