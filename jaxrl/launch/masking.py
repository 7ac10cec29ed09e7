"""Decides whether an agent acts within its environment's action mask."""

from jaxrl.agents import Agent
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError
from jaxrl.types import Spec


def wants_mask(agent: Agent, settings: Settings) -> bool:
    """Returns whether a mask would be used. Datasets hold none, so training on one uses none."""
    has_dataset = settings.dataset is not None or settings.prefill is not None
    asked = agent.as_dict().get("action_mask", False)
    if asked is None:  # a mask would change the input of networks that were trained without one
        asked = settings.init_from is None
    return asked and not has_dataset


def told_of_mask(agent: Agent, settings: Settings, spec: Spec) -> Agent:
    """Returns the agent with `action_mask` True, if its observations will end in a mask."""
    if spec.has_action_mask and wants_mask(agent, settings):
        return agent.replace(action_mask=True)
    if agent.as_dict().get("action_mask") is True:
        raise UserError(
            f"action_mask is True, but {settings.env_name} gives no mask with one value for each "
            "action, or training draws on a dataset, which holds none. Leave action_mask out."
        )
    return agent
