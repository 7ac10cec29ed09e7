"""The built-in agents, one algorithm per file, and the names by which a config chooses them."""

from collections.abc import Mapping
from typing import Any

from jaxrl._moved import moved_names
from jaxrl.agents.base import Agent
from jaxrl.agents.bbf import BBF
from jaxrl.agents.bc import BC, DiscreteBC
from jaxrl.agents.bro import BRO
from jaxrl.agents.cql import CQL
from jaxrl.agents.crossq import CrossQ
from jaxrl.agents.crr import CRR
from jaxrl.agents.ddpg import DDPG
from jaxrl.agents.discrete_cql import DiscreteCQL
from jaxrl.agents.dqn import DQN
from jaxrl.agents.drq import DrQ
from jaxrl.agents.drq_v2 import DrQV2
from jaxrl.agents.fisher_brc import FisherBRC
from jaxrl.agents.flash_sac import FlashSAC
from jaxrl.agents.fql import FQL
from jaxrl.agents.hyperzero import ConditionedMLP, HyperZero
from jaxrl.agents.iql import IQL
from jaxrl.agents.losses import (
    cross_entropy,
    mean_over_rows,
    on_joint_batch,
    soft_categorical_target,
    squared_error,
)
from jaxrl.agents.maml import MAML
from jaxrl.agents.oac import OAC
from jaxrl.agents.rebrac import ReBRAC
from jaxrl.agents.rlpd import RLPD
from jaxrl.agents.sac import SAC
from jaxrl.agents.shaping import ShapedRewards
from jaxrl.agents.shared_encoder import SharedEncoder
from jaxrl.agents.simba_v2 import SimbaV2
from jaxrl.agents.sr_spr import SRSPR
from jaxrl.agents.td3 import TD3
from jaxrl.agents.td3_bc import TD3BC
from jaxrl.agents.xqc import XQC
from jaxrl.hyperparameters import static
from jaxrl.system.plugins import find_class

# Each class by its `config.algo`. Listing one here also makes it public.
AGENTS: dict[str, type[Agent]] = {
    "sac": SAC,
    "crossq": CrossQ,
    "bro": BRO,
    "xqc": XQC,
    "simba_v2": SimbaV2,
    "flash_sac": FlashSAC,
    "oac": OAC,
    "dqn": DQN,
    "ddpg": DDPG,
    "td3": TD3,
    "drq": DrQ,
    "drq_v2": DrQV2,
    "sr_spr": SRSPR,
    "bbf": BBF,
    "td3_bc": TD3BC,
    "cql": CQL,
    "iql": IQL,
    "crr": CRR,
    "fisher_brc": FisherBRC,
    "rebrac": ReBRAC,
    "fql": FQL,
    "rlpd": RLPD,
    "bc": BC,
    "discrete_cql": DiscreteCQL,
    "discrete_bc": DiscreteBC,
    "hyperzero": HyperZero,
    "conditioned_mlp": ConditionedMLP,
    "maml": MAML,
}

__all__ = ["AGENTS", "Agent", "ShapedRewards", "SharedEncoder", "agent_class", "make_agent"]
__all__ += ["cross_entropy", "mean_over_rows", "on_joint_batch", "soft_categorical_target"]
__all__ += ["squared_error", "static"]
__all__ += [cls.__name__ for cls in AGENTS.values()]
__all__ += ["DDPGLearner", "SACLearner"]  # the object API, which is imported on first use
__getattr__ = moved_names(__name__)


def agent_class(algo: str) -> type[Agent]:
    """Finds an agent's class by name.

    Args:
        algo: A built-in name such as "sac", or a `module:Class`.

    Returns:
        The subclass of `Agent`.

    Raises:
        UserError: If the name is unknown, cannot be imported, or is not an agent.
    """
    return find_class("algo", algo, AGENTS, Agent)


def make_agent(algo: str, hyperparameters: Mapping[str, Any]) -> Agent:
    """Creates an agent, and checks its hyperparameters.

    Args:
        algo: A built-in name such as "sac", or a `module:Class`.
        hyperparameters: Values by name. Those that are left out keep their defaults.

    Returns:
        The agent. It has no weights; `Agent.init` creates those.

    Raises:
        UserError: If the agent is not found, or a hyperparameter is unknown or invalid.
    """
    return agent_class(algo).from_config(hyperparameters, algo)
