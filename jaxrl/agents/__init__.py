"""One algorithm per file, each written for a single run."""

from jaxrl._moved import moved_names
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

__getattr__ = moved_names(__name__)
