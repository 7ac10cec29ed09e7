"""dm_control's cheetah, walker and finger, with a target speed and a body length.

The tasks are those of Rezaei-Shoshtari et al. (2023, arXiv:2211.15457), with the bodies of their
contextual-control-suite. `walker-speed` and `finger-speed` change their bodies in other ways than
the paper's `walker-speed-v1` and `finger-speed-v1`, and remain because results name them.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple
from xml.etree import ElementTree

from jaxrl.envs import control_suite
from jaxrl.errors import UserError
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
    too_short: float = 0.0  # the length at which some part of the body has no size


_DOMAINS = {
    "cheetah-speed": _Domain(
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
    "walker-speed": _Domain(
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
    "finger-speed": _Domain(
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
_DOMAINS["walker-speed-v1"] = dataclasses.replace(
    _DOMAINS["walker-speed"], stretched=(_Stretch("geom", "torso", "size", 1, 1),)
)
_DOMAINS["finger-speed-v1"] = dataclasses.replace(
    _DOMAINS["finger-speed"],
    stretched=(
        _Stretch("geom", "distal", "fromto", 5, -1),
        _Stretch("geom", "fingertip", "fromto", 2, -1),
        _Stretch("geom", "fingertip", "fromto", 5, -1),
        _Stretch("body", "spinner", "pos", 0, 1),
        _Stretch("geom", "cap1", "size", 1, 1),
        _Stretch("geom", "cap2", "size", 1, 1),
    ),
    too_short=0.07,
)
NAMES = tuple(_DOMAINS)


def caveat(name: str | None, given: Mapping[str, Any] | None) -> str | None:
    """Returns a note if an environment's name and options give another body than the paper's."""
    length = (given or {}).get("length")
    if f"{name}-v1" not in _DOMAINS or length in (None, _DOMAINS[str(name)].length):
        return None
    return (
        f"With a length, {name} has another body than in the HyperZero paper. For the paper's "
        f"body, use {name}-v1."
    )


def load(name: str, **given: Any) -> Any:
    """Returns the dm_control environment of one of `NAMES`. `given` may set speed and length."""
    domain_name = name.partition("-")[0]
    domain, parameters = _DOMAINS[name], checked(Parameters, given, f"option of {name}")
    env = control_suite.load(f"{domain_name}-{domain.task}")
    if parameters.length is not None:
        if parameters.length <= domain.too_short:
            raise UserError(
                f"The length of {name} is {parameters.length}, but must be above "
                f"{domain.too_short}, where its spinner has no size left."
            )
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
