import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.envs import control_suite, env_maker, speed_tasks


@pytest.mark.parametrize(
    ("velocity", "reward"), [(-9, 1), (-2, 1), (-1, 0.55), (0, 0.1), (0.1, 0.055), (1, 0)]
)
def test_the_reward_for_going_backwards_at_2(velocity, reward):
    assert speed_tasks.speed_reward(velocity, speed=-2) == pytest.approx(reward)


@pytest.mark.parametrize(
    ("domain", "task", "own", "geom", "share", "velocity"),
    [
        ("cheetah", "run", 0.5, "torso", 1, "speed"),
        ("walker", "stand", 0.3, "torso", 1, "horizontal_velocity"),
        ("finger", "spin", 0.16, "distal", 0.5, "hinge_velocity"),
    ],
)
def test_the_length_changes_the_body_and_the_speed_only_the_reward(
    domain, task, own, geom, share, velocity
):
    suite = control_suite.load(f"{domain}-{task}")
    same, longer = (
        speed_tasks.load(f"{domain}-speed", speed=0.5, length=x) for x in (own, 1.25 * own)
    )
    assert longer.physics.named.model.geom_size[geom, 1] == pytest.approx(1.25 * own * share)
    for env in (suite, same, longer):
        env.reset()
    for action in np.random.default_rng(0).uniform(-1, 1, (30, *suite.action_spec().shape)):
        theirs, ours, other = (env.step(action) for env in (suite, same, longer))
        expected = np.clip(0.1 + 0.9 * getattr(suite.physics, velocity)() / 0.5, 0, 1)
        expected = theirs.reward * (5 * expected + 1) / 6 if domain == "walker" else expected
        assert ours.reward == pytest.approx(expected)
    np.testing.assert_array_equal(ours.observation["velocity"], theirs.observation["velocity"])
    assert (other.observation["velocity"] != theirs.observation["velocity"]).any()


def test_a_speed_of_zero_is_refused():
    with pytest.raises(UserError, match="above or below 0"):
        env_maker("finger-speed", {"speed": 0}).try_out()


def changed_parts(name, task, length):
    """The positions and sizes that differ from the suite's model, as the changes by part."""
    envs = control_suite.load(task), speed_tasks.load(name, length=length)
    suite, ours = (env.physics.named.model for env in envs)
    changes = {}
    for field in ("body_pos", "geom_pos", "geom_size", "site_pos"):
        for part in getattr(getattr(suite, field).axes.row, "names", ()):  # a walker has no site
            change = (getattr(ours, field)[part] - getattr(suite, field)[part]).round(6)
            if change.any():
                changes[f"{field} {part}"] = change.tolist()
    return changes


FINGER = {
    "geom_size distal": [0, 0.02, 0],
    "geom_pos distal": [0, 0, -0.02],
    "geom_pos fingertip": [0, 0, -0.04],
}


@pytest.mark.parametrize(
    ("name", "task", "length", "expected"),
    [
        ("walker-speed-v1", "walker-stand", 0.2, {"geom_size torso": [0, -0.1, 0]}),
        (
            "finger-speed-v1",
            "finger-spin",
            0.2,
            FINGER
            | {"body_pos spinner": [0.04, 0, 0]}
            | {f"geom_size {cap}": [0, 0.04, 0] for cap in ("cap1", "cap2")},
        ),
        # Folders and families name these two, so their bodies must never change.
        (
            "walker-speed",
            "walker-stand",
            0.2,
            {"geom_size torso": [0, -0.1, 0], "body_pos torso": [0, 0, -0.1]}
            | {f"body_pos {side}_thigh": [0, 0, 0.1] for side in ("left", "right")},
        ),
        (
            "finger-speed",
            "finger-spin",
            0.2,
            FINGER | {f"site_pos touch{side}": [0, 0, -0.04] for side in ("top", "bottom")},
        ),
    ],
)
def test_a_length_changes_exactly_these_parts(name, task, length, expected):
    assert changed_parts(name, task, length) == expected


def test_a_finger_too_short_for_its_spinner_is_refused():
    with pytest.raises(UserError, match=r"must be above 0\.07"):
        env_maker("finger-speed-v1", {"length": 0.07}).try_out()


def test_only_a_body_that_is_not_the_papers_gets_a_note():
    assert "use walker-speed-v1" in speed_tasks.caveat("walker-speed", {"length": 0.2})
    assert speed_tasks.caveat("walker-speed", {"length": 0.3, "speed": 2}) is None
    assert speed_tasks.caveat("finger-speed", None) is None
    for name in ("walker-speed-v1", "cheetah-speed", "Pendulum-v1", None):
        assert speed_tasks.caveat(name, {"length": 0.2}) is None


def test_the_note_comes_when_the_environment_is_tried_out():
    notes = []
    env_maker("finger-speed", {"length": 0.2}).try_out(notes.append)
    assert notes == [speed_tasks.caveat("finger-speed", {"length": 0.2})]
