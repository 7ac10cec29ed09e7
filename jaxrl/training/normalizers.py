"""One run's running statistics of observations and returns, and the scaling that follows from them.

An agent asks for them with `observation_normalizer` and `reward_normalizer`, and never sees them.
They are no part of its state, so interventions and diagnostics ignore them. Buffers hold raw
values, which are scaled when they are drawn. docs/normalizers.md gives the rules and their sources.
"""

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxrl.agents import Agent
from jaxrl.agents.base import NORMALIZERS
from jaxrl.buffers.rows import FramedRows
from jaxrl.config.settings import Settings
from jaxrl.envs.goals import GoalColumns
from jaxrl.errors import UserError, unknown_name
from jaxrl.storage.tensors import Arrays, under_prefix, with_prefix
from jaxrl.training.moments import Moments
from jaxrl.training.named_arrays import from_named
from jaxrl.training.regime import Regime
from jaxrl.types import Array, Batch, Spec
from jaxrl.types.observations import Normalization
from jaxrl.types.windows import map_observations, map_rewards

PREFIX = "normalizers"  # of their arrays in a checkpoint
DIVISOR = "reward_divisor"  # its name in logs and in exported policies
DEFAULT_BOUND = 5.0  # of scaled returns, for an agent with no `max_value`
EPSILON = 1e-8
PRIOR_COUNT = 1e-4  # SimbaV2's. XQC's statistics start from nothing
# Returns whose deviation is a smaller share of their size differ only by rounding.
_LEAST_SPREAD = 1e-6
_MISSPELT = 0.8  # a value that is this similar to a kind of normaliser counts as a typo


class Normalizers(NamedTuple):
    """A run's statistics. Those that its agent does not ask for are None, and take no arrays."""

    observations: Moments | None = None
    returns: Moments | None = None
    largest_return: Array = None  # in absolute value
    open_returns: Array = None  # (envs,): each environment's discounted sum of rewards so far


def asked_in(hyperparameters: Mapping[str, Any]) -> dict[str, str]:
    """Returns the kind of each normaliser that is asked for, by the name of its field.

    An agent may have its own use for such a name. A value that is none of the kinds asks for none.
    """
    values = {name: x for name in NORMALIZERS if isinstance(x := hyperparameters.get(name), str)}
    return {name: x for name, x in values.items() if x in NORMALIZERS[name]}


def asked_by(agent: Agent) -> dict[str, str]:
    return asked_in({name: getattr(agent, name, None) for name in NORMALIZERS})


def observation_kind(agent: Agent) -> str | None:
    return asked_by(agent).get("observation_normalizer")


def reward_kind(agent: Agent) -> str | None:
    return asked_by(agent).get("reward_normalizer")


def require_suited(algo: str, agent: Agent, settings: Settings) -> None:
    """Raises `UserError` if the agent's normalisers cannot work with it, or with these settings."""
    values = agent.as_dict()
    asked = list(asked_by(agent))
    for name, kinds in NORMALIZERS.items():  # a subclass's default has had no other check
        given = str(values.get(name))
        if name not in asked and difflib.get_close_matches(given, kinds, cutoff=_MISSPELT):
            raise unknown_name(name, given, kinds)
    if asked and settings.family is not None:
        raise UserError(
            f"{algo} is a regressor, and cannot use {asked[0]}. Leave it out: "
            "--normalize_observations standardises a regressor's inputs."
        )
    if reward_kind(agent) and "discount" not in values:
        raise UserError(
            f"reward_normalizer measures discounted returns, but {algo} has no discount. Leave it "
            "out, or give the agent a hyperparameter of that name."
        )
    if reward_kind(agent) and values.get("normalize_rewards"):
        raise UserError(
            "reward_normalizer and normalize_rewards would both rescale the rewards. Turn one off."
        )


def floats_read(agent: Agent) -> set[str]:
    """Returns the names of the agent's hyperparameters that the scale of its rewards depends on."""
    by_kind = {None: (), "return_std": ("discount",), "return_bound": ("discount", "max_value")}
    return set(by_kind[reward_kind(agent)])


def empty(agent: Agent, spec: Spec, envs: int) -> Normalizers:
    """Returns the statistics of a run with `envs` environments that has seen nothing."""
    observations = None
    if observation_kind(agent):
        observations = Moments.prior((spec.observation_dim,), PRIOR_COUNT)
    if not reward_kind(agent):
        return Normalizers(observations)
    returns = Moments.prior((), PRIOR_COUNT if reward_kind(agent) == "return_bound" else 0)
    return Normalizers(observations, returns, np.zeros((), np.float32), np.zeros(envs, np.float32))


def starting(agent: Agent, regime: Regime, arrays: Arrays, dataset: Any) -> Normalizers:
    """Returns the statistics with which a run joins its stack.

    Args:
        agent: The run's agent.
        regime: Its stack's settings.
        arrays: Its own checkpoint's arrays, some that include those of `carried_over`, or none.
        dataset: The rows of `--dataset` or `--prefill`, `(rows, ...)`, or None. They count as seen.
            Statistics that are carried over usually have them already, and take only their bound.
    """
    start, saved = empty(agent, regime.spec, regime.num_envs), under_prefix(PREFIX, arrays)
    if saved:
        start = from_named(start, {"open_returns": start.open_returns, **saved})
    observations, returns, largest, open_returns = start
    if dataset is None or "open_returns" in saved:
        return start
    dataset = dataset.rows if isinstance(dataset, FramedRows) else dataset
    if observations and not saved:
        observations = observations.including_dataset(np.asarray(dataset.observations))
    if returns:
        sums = _discounted_sums(dataset, float(_discount(agent)))
        largest = np.asarray(max(largest, np.abs(sums).max()), np.float32)
        returns = returns if saved else returns.including_dataset(sums)
    return Normalizers(observations, returns, largest, open_returns)


def carried_over(arrays: Arrays) -> Arrays:
    """Returns a checkpoint's named statistics for another run, whose episodes begin afresh."""
    saved = under_prefix(PREFIX, arrays)
    return with_prefix(PREFIX, {name: x for name, x in saved.items() if name != "open_returns"})


def for_acting(agent: Agent, spec: Spec, arrays: Arrays) -> tuple[Spec, float | None]:
    """Returns `spec` with a checkpoint's observation statistics fixed in it, and the divisor."""
    saved = under_prefix(PREFIX, arrays)
    envs = len(saved.get("open_returns", ()))
    normalizers: Normalizers = from_named(empty(agent, spec, envs), saved)
    if normalizers.observations:
        scaling = observation_scaling(normalizers.observations, spec)
        spec = spec.normalized_by(Normalization(*(tuple(x.tolist()) for x in scaling)))
    divisor = reward_divisor(normalizers, agent)
    return spec, None if divisor is None else float(divisor)


def after_step(normalizers: Normalizers, agent: Agent, transitions: Batch) -> Normalizers:
    """Counts one step's `(envs, ...)` transitions."""
    observations, returns, largest, sums = normalizers
    if observations:
        observations = observations.including(transitions.observations)
    if returns:
        # As in all three papers' code, an episode's last reward opens the next episode's sum.
        sums = _discount(agent) * (1 - transitions.dones) * sums + transitions.rewards
        returns, largest = returns.including(sums), jnp.maximum(largest, jnp.abs(sums).max())
    return Normalizers(observations, returns, largest, sums)


def observation_scaling(moments: Moments, spec: Spec) -> tuple[Array, Array]:
    """Returns the mean and the scale, `(observation_dim,)`. Masks and one-hot parts get 0 and 1."""
    mean, variance, parts = moments.mean, moments.variance, spec.observation_parts
    if (other := _other_goal(spec)) is not None:
        # The two goals pool their statistics, since hindsight puts one in the other's place.
        variance = (variance + variance[other]) / 2 + ((mean - mean[other]) / 2) ** 2
        mean = (mean + mean[other]) / 2
    is_flag = np.repeat([x.categories is not None for x in parts], [x.size for x in parts])
    if spec.has_action_mask:
        is_flag[-spec.action_dim :] = True
    return jnp.where(is_flag, 0, mean), jnp.where(is_flag, 1, jnp.sqrt(variance + EPSILON))


def reward_divisor(normalizers: Normalizers, agent: Agent) -> Array | None:
    """Returns the scalar by which rewards are divided, or None if they are left as they are."""
    if normalizers.returns is None:
        return None
    variance, largest = normalizers.returns.variance, normalizers.largest_return
    if reward_kind(agent) == "return_std":
        # Returns that have never varied would otherwise multiply the rewards by 1e8.
        deviation = jnp.sqrt(variance)
        return jnp.where(deviation > _LEAST_SPREAD * largest, deviation + EPSILON, 1)
    bound = getattr(agent, "max_value", None)
    least = largest / (DEFAULT_BOUND if bound is None else bound)
    return jnp.maximum(jnp.sqrt(variance + EPSILON), least)


def normalize(normalizers: Normalizers, spec: Spec, observations: Array) -> Array:
    """Returns stored observations `(..., observation_dim)` as the agent sees them.

    Running statistics take the place of any fixed ones that the spec has.
    """
    if normalizers.observations is None:
        return spec.normalize(observations)
    scaling = observation_scaling(normalizers.observations, spec)
    mean, scale = (jnp.broadcast_to(x, observations.shape) for x in scaling)
    return (observations - mean) / scale


def normalize_batch(normalizers: Normalizers, agent: Agent, spec: Spec, batch: Any) -> Any:
    """Returns stored transitions, with any leading axes, as the agent sees them."""
    divisor = reward_divisor(normalizers, agent)
    batch = map_observations(lambda x: normalize(normalizers, spec, x), batch)
    return batch if divisor is None else map_rewards(lambda x: x / divisor, batch)


def _other_goal(spec: Spec) -> np.ndarray | None:
    """Returns the columns' numbers with the two goals' swapped, or None if there are no goals."""
    try:
        goals = GoalColumns.of(spec, env_name="")
    except UserError:
        return None
    swapped = np.arange(spec.observation_dim)
    swapped[np.r_[goals.achieved, goals.desired]] = np.r_[goals.desired, goals.achieved]
    return swapped


def _discount(agent: Agent) -> Array:
    return agent.as_dict()["discount"]


def _discounted_sums(dataset: Any, discount: float) -> np.ndarray:
    """Returns the sum that `after_step` would hold after each row, `(rows,)`, in float64."""
    sums = np.array(dataset.rewards, float)
    factors, reach = discount * (1 - np.array(dataset.dones, float)), 1
    # Each pass doubles the number of earlier rewards that a sum includes.
    while reach < len(sums):
        sums[reach:] += factors[reach:] * sums[:-reach]
        factors[reach:] = factors[reach:] * factors[:-reach]
        reach *= 2
    return sums
