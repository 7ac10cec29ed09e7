"""One algorithm per file, each written for a single run."""

from typing import Any

from jaxrl.agents.base import Agent, static
from jaxrl.agents.ddpg import DDPG
from jaxrl.agents.registry import AGENTS, agent_class, make_agent
from jaxrl.agents.sac import SAC
from jaxrl.agents.td3 import TD3

__all__ = [
    "AGENTS",
    "DDPG",
    "SAC",
    "TD3",
    "Agent",
    "DDPGLearner",
    "SACLearner",
    "agent_class",
    "make_agent",
    "static",
]


def __getattr__(name: str) -> Any:
    # The object API is built on this package, so it can only be imported afterwards.
    if name in ("SACLearner", "DDPGLearner"):
        from jaxrl.compat import learners

        return getattr(learners, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
