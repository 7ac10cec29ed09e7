"""One algorithm per file, each written for a single run."""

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
from jaxrl.agents.losses import mean_over_rows
from jaxrl.agents.maml import MAML
from jaxrl.agents.oac import OAC
from jaxrl.agents.registry import AGENTS, agent_class, make_agent
from jaxrl.agents.sac import SAC
from jaxrl.agents.td3 import TD3
from jaxrl.agents.td3_bc import TD3BC
from jaxrl.hyperparameters import static

__all__ = [
    "AGENTS",
    "BC",
    "BRO",
    "CQL",
    "CRR",
    "DDPG",
    "DQN",
    "IQL",
    "MAML",
    "OAC",
    "SAC",
    "TD3",
    "TD3BC",
    "Agent",
    "ConditionedMLP",
    "CrossQ",
    "DDPGLearner",
    "DiscreteBC",
    "DiscreteCQL",
    "FisherBRC",
    "HyperZero",
    "SACLearner",
    "agent_class",
    "make_agent",
    "mean_over_rows",
    "static",
]


def __getattr__(name: str) -> Any:
    # The object API is built on this package, so it can only be imported afterwards.
    if name in ("SACLearner", "DDPGLearner"):
        from jaxrl.compat import learners

        return getattr(learners, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
