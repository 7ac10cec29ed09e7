"""The Atari-100k protocol, against a plain version of it on ale-py's own environment."""

import sys

import numpy as np
import pytest

from jaxrl.envs import Pixels, env_maker
from jaxrl.envs.atari import area_resized
from jaxrl.errors import UserError

PROTOCOL = Pixels(grayscale=True, frame_stack=4)


def game(name="Breakout", time_limit=None, **options):
    return env_maker(f"ALE/{name}-v5", options, 4, time_limit, pixels=PROTOCOL)()


def play(env, seed, actions):
    first, one_hot = env.reset(seed), np.eye(env.spec.action_dim, dtype=np.float32)
    steps = []
    for action in actions:
        steps.append(env.step(one_hot[action]))
        if steps[-1].done:
            break
    return first, steps


def seen_in(env, seed, actions):
    first, steps = play(env, seed, actions)
    return b"".join(x.tobytes() for x in (first, *(step.observation for step in steps)))


def random_actions(count, choices=4):
    return np.random.default_rng(0).integers(choices, size=count)


def shrunk(screen):
    """Cuts pixels into equal parts, of which each new pixel takes a whole number."""
    rows = screen.repeat(2, 0).reshape(84, 5, 160).sum(1)
    return np.rint(rows.repeat(21, 1).reshape(84, 84, 40).sum(2) / 200).astype(np.uint8)


def test_a_whole_game_follows_the_protocol():
    from ale_py.env import AtariEnv

    own = AtariEnv("breakout", obs_type="grayscale", frameskip=1, repeat_action_probability=0)
    screen, info = own.reset(seed=0)
    actions, lives = random_actions(2000), info["lives"]
    first, steps = play(game(noops=1), 0, actions)
    stack = [np.zeros((84, 84))] * 3 + [shrunk(screen)]
    np.testing.assert_array_equal(first.reshape(4, 84, 84), stack)
    for action, step in zip(actions, steps, strict=False):
        frames = []
        while len(frames) < 4 and not (frames and frames[-1][4]["lives"] < lives):
            frames.append(own.step(action))
        _, _, is_over, _, info = frames[-1]
        has_died, lives = info["lives"] < lives, info["lives"]
        older = [np.zeros((84, 84))] * 3 if has_died and not is_over else stack[1:]
        stack = [*older, shrunk(np.max([frame[0] for frame in frames[-2:]], 0))]
        assert np.array_equal(step.observation.reshape(4, 84, 84), stack)
        assert step[1:4] == (sum(frame[1] for frame in frames), has_died, is_over)
    assert [step.done for step in steps if step.terminated] == [False] * 4 + [True]


def test_colour_screens_are_resized_channel_by_channel():
    screen = np.random.default_rng(0).integers(256, size=(210, 160, 3), dtype=np.uint8)
    expected = np.dstack([shrunk(screen[..., channel]) for channel in range(3)])
    np.testing.assert_array_equal(area_resized(screen, 84), expected)


def test_a_game_follows_from_its_seed_and_its_actions_alone():
    options = {"repeat_action_probability": 0.25, "random_action_chance": 0.1}
    used, actions = game("Seaquest", **options), random_actions(60, 18)
    earlier, later = seen_in(used, 1, actions), seen_in(used, 2, actions)
    assert earlier != later == seen_in(game("Seaquest", **options), 2, actions)


def test_the_seed_draws_the_noops():
    env, waited = game(), set()
    for seed in range(4):
        env.reset(seed)
        waited.add(env._console.ale.getEpisodeFrameNumber())
    assert len(waited) > 1
    assert waited <= set(range(0, 120, 4))


def test_rewards_are_the_games_own():
    _, steps = play(game("MsPacman"), 0, random_actions(120, 9))
    assert max(step.reward for step in steps) >= 10


def test_a_time_limit_ends_a_game_without_terminating_it():
    assert (game().longest_episode, game(time_limit=41).longest_episode) == (27_000, 11)
    _, steps = play(game(max_num_frames_per_episode=40), 0, [0] * 20)
    assert (len(steps), steps[-1].done, steps[-1].terminated) == (10, True, False)


def test_a_video_shows_the_whole_screen_at_its_real_speed():
    env = game("Pong")
    play(env, 0, [0] * 20)
    before, seconds = env.render()
    env.step(np.eye(6, dtype=np.float32)[2])
    assert (before.shape, seconds) == ((210, 160, 3), pytest.approx(4 / 60))
    assert not np.array_equal(before, env.render()[0])


def test_options_change_the_protocol():
    env = game(terminal_on_life_loss=False, full_action_space=True)
    _, steps = play(env, 0, [1] * 100)
    assert env.spec.action_dim == 18
    assert env._console.ale.lives() < 5
    assert not any(step.terminated for step in steps)
    assert seen_in(game(random_action_chance=1), 0, [0] * 9) != seen_in(game(), 0, [0] * 9)


def test_other_flags_get_a_note():
    notes = []
    for repeat in (4, 1):
        env_maker("ale_py:ALE/Pong-v5", None, repeat, pixels=PROTOCOL).try_out(notes.append)
    (note,) = notes
    assert "--action_repeat 4" in note


def test_without_pixels_gymnasiums_version_is_flat():
    env = env_maker("ale_py:ALE/Pong-v5")()
    assert (env.spec.frames, env.spec.observation_dim) == (None, 210 * 160 * 3)
    # Now ale_py has registered the name, as it has in a program that imports it.
    assert env_maker("ALE/Pong-v5")().spec == env.spec


def test_a_game_that_nobody_has_registered_needs_pixels(monkeypatch):
    monkeypatch.setattr("gymnasium.registry", {})
    with pytest.raises(UserError, match="--pixels --grayscale --frame_stack 4 --action_repeat 4"):
        env_maker("ALE/Pong-v5")


@pytest.mark.parametrize(
    ("name", "options", "pixels", "message"),
    [
        ("ALE/Pongg-v5", {}, PROTOCOL, "ALE/Pong-v5"),
        ("ALE/Pong-v5", {"frameskip": 4}, PROTOCOL, "frameskip"),
        ("ALE/Pong-v5", {"mode": 9}, PROTOCOL, "no mode 9"),
        ("ALE/Pong-v5", {}, Pixels(camera=0), "Leave out --camera"),
    ],
)
def test_mistakes_are_refused(name, options, pixels, message):
    with pytest.raises(UserError, match=message):
        env_maker(name, options, pixels=pixels)()


def test_without_ale_py_the_message_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    with pytest.raises(UserError, match="pip install ale-py"):
        game()
