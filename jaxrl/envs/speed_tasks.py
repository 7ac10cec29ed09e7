"""dm_control's cheetah, walker and finger, with a target speed and a body length.

The tasks are those of Rezaei-Shoshtari et al. (2023, arXiv:2211.15457).
"""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple
from xml.etree import ElementTree

from jaxrl.envs import control_suite
from jaxrl.fields import Finite, Positive, checked, such_that

REWARD_AT_REST = 0.1


@dataclasses.dataclass(frozen=True)
class Parameters:
    speed: Annotated[Finite, such_that(lambda x: x != 0, "above or below 0")] = 1.0
    length: Positive | None = None  # None keeps the suite's own


def speed_reward(velocity: float, speed: float) -> float:
    """Returns a reward that is linear in `velocity`: 0.1 at rest, 1 at `speed`, within [0, 1]."""
    return min(max(REWARD_AT_REST + (1 - REWARD_AT_REST) * velocity / speed, 0.0), 1.0)


class _Stretch(NamedTuple):
    """A number in the model's XML that changes with the body's length."""

    tag: str
    element_name: str
    attribute: str
    entry: int  # the number's place within the attribute
    sign: int


@dataclasses.dataclass(frozen=True)
class _Domain:
    task: str  # the suite's task, whose episodes and observations are kept
    length: float  # in the suite's model
    stretched: tuple[_Stretch, ...]
    # Takes the physics, the suite's own reward function and the target speed.
    reward: Callable[[Any, Callable[[Any], float], float], float]


_DOMAINS = {
    "cheetah": _Domain(
        "run",
        0.5,
        (
            _Stretch("geom", "torso", "fromto", 0, -1),
            _Stretch("geom", "torso", "fromto", 3, 1),
            _Stretch("body", "bthigh", "pos", 0, -1),
            _Stretch("body", "fthigh", "pos", 0, 1),
            _Stretch("geom", "head", "pos", 0, 1),
        ),
        lambda physics, own, speed: speed_reward(physics.speed(), speed),
    ),
    "walker": _Domain(
        "stand",
        0.3,
        (
            _Stretch("geom", "torso", "size", 1, 1),
            _Stretch("body", "torso", "pos", 2, 1),
            _Stretch("body", "right_thigh", "pos", 2, -1),
            _Stretch("body", "left_thigh", "pos", 2, -1),
        ),
        lambda physics, own, speed: (
            own(physics) * (5 * speed_reward(physics.horizontal_velocity(), speed) + 1) / 6
        ),
    ),
    "finger": _Domain(
        "spin",
        0.16,
        (
            _Stretch("geom", "distal", "fromto", 5, -1),
            _Stretch("geom", "fingertip", "fromto", 2, -1),
            _Stretch("geom", "fingertip", "fromto", 5, -1),
            _Stretch("site", "touchtop", "pos", 2, -1),
            _Stretch("site", "touchbottom", "pos", 2, -1),
        ),
        lambda physics, own, speed: speed_reward(physics.hinge_velocity(), speed),
    ),
}
NAMES = tuple(f"{domain}-speed" for domain in _DOMAINS)


def load(name: str, **given: Any) -> Any:
    """Returns the dm_control environment `<domain>-speed`. `given` may set speed and length."""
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
