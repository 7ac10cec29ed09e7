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
