"""dm_control's cheetah, walker and finger, with a target speed and a body length.

The tasks are those of Rezaei-Shoshtari et al. (2023, arXiv:2211.15457).
"""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any
from xml.etree import ElementTree

from jaxrl.envs import control_suite
from jaxrl.fields import Finite, Positive, checked, such_that

REWARD_AT_REST = 0.1


@dataclasses.dataclass(frozen=True)
class Parameters:
    speed: Annotated[Finite, such_that(lambda x: x != 0, "above or below 0")] = 1.0
    length: Positive | None = None  # None keeps the suite's own


def speed_reward(velocity: float, speed: float) -> float:
    """1 at `speed` and beyond, in its direction, falling linearly through 0.1 at rest to 0."""
    return min(max(REWARD_AT_REST + (1 - REWARD_AT_REST) * velocity / speed, 0.0), 1.0)


@dataclasses.dataclass(frozen=True)
class _Domain:
    task: str  # the suite's, whose episodes and observations are kept
    length: float
    # Elements by tag and name, with the attribute and the entry of it that grow with the length.
    stretched: tuple[tuple[str, str, str, int, int], ...]  # the last number is the sign
    reward: Callable[[Any, Callable[[Any], float], float], float]


_DOMAINS = {
    "cheetah": _Domain(
        "run",
        0.5,
        (
            *(("geom", "torso", "fromto", 0, -1), ("geom", "torso", "fromto", 3, 1)),
            *(("body", "bthigh", "pos", 0, -1), ("body", "fthigh", "pos", 0, 1)),
            ("geom", "head", "pos", 0, 1),
        ),
        lambda physics, own, speed: speed_reward(physics.speed(), speed),
    ),
    "walker": _Domain(
        "stand",
        0.3,
        (
            *(("geom", "torso", "size", 1, 1), ("body", "torso", "pos", 2, 1)),
            *(("body", "right_thigh", "pos", 2, -1), ("body", "left_thigh", "pos", 2, -1)),
        ),
        lambda physics, own, speed: (
            own(physics) * (5 * speed_reward(physics.horizontal_velocity(), speed) + 1) / 6
        ),
    ),
    "finger": _Domain(
        "spin",
        0.16,
        (
            ("geom", "distal", "fromto", 5, -1),
            *(("geom", "fingertip", "fromto", 2, -1), ("geom", "fingertip", "fromto", 5, -1)),
            *(("site", "touchtop", "pos", 2, -1), ("site", "touchbottom", "pos", 2, -1)),
        ),
        lambda physics, own, speed: speed_reward(physics.hinge_velocity(), speed),
    ),
}
NAMES = tuple(f"{domain}-speed" for domain in _DOMAINS)


def load(name: str, **given: Any) -> Any:
    """The dm_control environment `<domain>-speed`, given its `speed` and `length`."""
    domain_name = name.removesuffix("-speed")
    domain, parameters = _DOMAINS[domain_name], checked(Parameters, given, f"option of {name}")
    env = control_suite.load(f"{domain_name}-{domain.task}")
    if parameters.length is not None:
        text, assets = control_suite.model_of(domain_name)
        model = ElementTree.fromstring(text)
        for tag, element_name, attribute, entry, sign in domain.stretched:
            (element,) = model.findall(f".//worldbody//{tag}[@name='{element_name}']")
            numbers = [float(x) for x in element.attrib[attribute].split()]
            numbers[entry] += sign * (parameters.length - domain.length)
            element.set(attribute, " ".join(map(str, numbers)))
        env.physics.reload_from_xml_string(ElementTree.tostring(model), assets)
    own_reward = env.task.get_reward
    env.task.get_reward = lambda physics: domain.reward(physics, own_reward, parameters.speed)
    return env
