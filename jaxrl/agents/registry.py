"""Builds an agent from a config's `algo` and hyperparameters."""

from collections.abc import Mapping
from typing import Any

from jaxrl.agents.base import Agent
from jaxrl.agents.bc import BC, DiscreteBC
from jaxrl.agents.bro import BRO
from jaxrl.agents.cql import CQL
from jaxrl.agents.crossq import CrossQ
from jaxrl.agents.crr import CRR
from jaxrl.agents.ddpg import DDPG
from jaxrl.agents.discrete_cql import DiscreteCQL
from jaxrl.agents.dqn import DQN
from jaxrl.agents.fisher_brc import FisherBRC
from jaxrl.agents.hyperzero import ConditionedMLP, HyperZero
from jaxrl.agents.iql import IQL
from jaxrl.agents.maml import MAML
from jaxrl.agents.oac import OAC
from jaxrl.agents.sac import SAC
from jaxrl.agents.td3 import TD3
from jaxrl.agents.td3_bc import TD3BC
from jaxrl.system.plugins import find_class

AGENTS: dict[str, type[Agent]] = {
    "sac": SAC,
    "crossq": CrossQ,
    "bro": BRO,
    "oac": OAC,
    "dqn": DQN,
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
    "hyperzero": HyperZero,
    "conditioned_mlp": ConditionedMLP,
    "maml": MAML,
}


def agent_class(algo: str) -> type[Agent]:
    """The class for a built-in name or `module:Class`."""
    return find_class("algo", algo, AGENTS, Agent)


def make_agent(algo: str, hyperparameters: Mapping[str, Any]) -> Agent:
    """The agent `algo` with checked hyperparameters; those left out keep their defaults."""
    return agent_class(algo).from_config(hyperparameters, algo)
