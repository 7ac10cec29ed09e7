"""Builds an agent from a config's `algo` and hyperparameters."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxrl.agents.base import Agent, is_traced
from jaxrl.agents.bc import BC, DiscreteBC
from jaxrl.agents.cql import CQL
from jaxrl.agents.crr import CRR
from jaxrl.agents.ddpg import DDPG
from jaxrl.agents.discrete_cql import DiscreteCQL
from jaxrl.agents.fisher_brc import FisherBRC
from jaxrl.agents.iql import IQL
from jaxrl.agents.sac import SAC
from jaxrl.agents.td3 import TD3
from jaxrl.agents.td3_bc import TD3BC
from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import checked_values
from jaxrl.plugins import load_object

AGENTS: dict[str, type[Agent]] = {
    "sac": SAC,
    "ddpg": DDPG,
    "td3": TD3,
    "td3_bc": TD3BC,
    "cql": CQL,
    "iql": IQL,
    "crr": CRR,
    "fisher_brc": FisherBRC,
    "bc": BC,
    "discrete_cql": DiscreteCQL,
    "discrete_bc": DiscreteBC,
}


def agent_class(algo: str) -> type[Agent]:
    """The class for a built-in name or `module:Class`."""
    if ":" not in algo:
        if algo not in AGENTS:
            raise unknown_name("algo", algo, AGENTS)
        return AGENTS[algo]
    cls = load_object(algo)
    if not (isinstance(cls, type) and issubclass(cls, Agent)):
        raise UserError(f"algo {algo!r} must be a subclass of jaxrl.agents.Agent.")
    return cls


def make_agent(algo: str, hyperparameters: Mapping[str, Any]) -> Agent:
    """The agent `algo` with checked hyperparameters; those left out keep their defaults."""
    cls = agent_class(algo)
    values = checked_values(cls, hyperparameters, f"{algo} hyperparameter")
    try:
        agent = cls(**values)
    except TypeError as error:
        raise UserError(f"The config leaves out a hyperparameter of {algo}: {error}.") from error
    for field in dataclasses.fields(agent):
        value = getattr(agent, field.name)
        if getattr(cls, field.name, field.default) is not field.default:
            raise UserError(
                f"{cls.__name__} sets {field.name} without a type, so that value would be ignored. "
                f"Annotate it, as in `tau: float = 0.01`."
            )
        is_number = isinstance(value, int | float) and field.type in (float, "float")
        traceable = is_number or value is None or isinstance(value, float)
        if is_traced(field) and not traceable:
            raise UserError(
                f"{cls.__name__}.{field.name} is not a float, so it cannot be traced. "
                f"Declare it as `{field.name} = jaxrl.agents.static({value!r})`."
            )
    return agent
