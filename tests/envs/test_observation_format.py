"""A format that keeps uint8 images goes wherever the float32 vector goes on the host."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import Spec
from jaxrl.buffers.stores import Ring
from jaxrl.envs import env_maker
from jaxrl.jobs.shared_arrays import SharedArrays
from tests.support import assert_same_outcome, train, transitions

SHAPE = (3, 2)


class Flicker(gymnasium.Env):
    """Shows random images, and pays for an action that matches the first pixel."""

    observation_space = spaces.Box(0, 3, SHAPE, np.uint8)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        self.time += 1
        reward = -abs(action[0] - self.image[0, 0] / 3)
        return self.show(), reward, False, self.time == 7, {}

    def show(self):
        self.image = self.np_random.integers(4, size=SHAPE, dtype=np.uint8)
        return self.image


class Image:
    """Stores images as they are, and shows agents the vector that the usual format would."""

    def blank(self):
        return np.zeros(SHAPE, np.uint8)

    def blank_for_agent(self):
        return self.to_agent(self.blank())

    def encode(self, raw):
        return np.array(raw, np.uint8)

    def encode_one(self, raw, require_finite=False):
        return self.encode(raw)

    def to_agent(self, stored):
        return stored.reshape(*stored.shape[:-2], 6).astype(np.float32)


def keep_images(monkeypatch):
    """Gives every spec the `Image` format, and makes the replay buffer a batch of columns."""

    def init(self, spec, capacity):
        image = spec.observation_format.blank()
        row = spec.blank_transition()._replace(observations=image, next_observations=image)
        return jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), row)

    def insert(self, rows, new, first):
        index = (first + jnp.arange(len(new.rewards))) % len(rows.rewards)
        return jax.tree.map(lambda column, x: column.at[index].set(x), rows, new)

    monkeypatch.setattr(Spec, "observation_format", property(lambda spec: Image()))
    monkeypatch.setattr(Ring, "init", init)
    monkeypatch.setattr(Ring, "insert", insert)


def test_images_train_resume_and_score_like_their_vectors(tmp_path, monkeypatch):
    settings = {"env_name": f"{__name__}:Flicker", "eval_interval": 20, "num_envs": 2}
    vectors = train(tmp_path / "vectors", max_steps=40, **settings)
    keep_images(monkeypatch)
    images = train(tmp_path / "images", max_steps=40, **settings)
    for steps in (30, 40):
        train(tmp_path / "resumed", max_steps=steps, **settings)

    assert_same_outcome(tmp_path / "images", tmp_path / "resumed")
    assert images.returns.shape == (2, 2)
    np.testing.assert_allclose(images.returns, vectors.returns, rtol=1e-4)
    ours, theirs = (transitions(tmp_path / name, 0) for name in ("images", "vectors"))
    assert (ours["observations"].shape, ours["observations"].dtype) == ((80, *SHAPE), np.uint8)
    for name, column in ours.items():
        np.testing.assert_allclose(column.reshape(theirs[name].shape), theirs[name], atol=1e-4)
    policy = jaxrl.load_policy(tmp_path / "images", 0)
    assert policy(ours["observations"]).shape == (80, 1)
    assert policy.spec.transition_bytes == 2 * 6 + 4 * 4


def test_the_format_is_no_part_of_a_stored_spec():
    spec = Spec.create(2, [-1], [1])
    assert spec.observation_format.blank().shape == (2,)
    assert list(dataclasses.asdict(spec)) == [
        "observation_parts",
        "action_low",
        "action_high",
        "action_shape",
        "first_action",
        "normalization",
        "action_parts",
        "has_action_mask",
    ]


def test_shared_images_stay_bytes_and_all_else_becomes_float32():
    image = np.arange(6, dtype=np.uint8).reshape(SHAPE)
    shared_image, counts = SharedArrays.create((image, np.arange(3))).on_host()
    np.testing.assert_array_equal(shared_image, image, strict=True)
    np.testing.assert_array_equal(counts, np.float32([0, 1, 2]), strict=True)


class Blinded(Flicker):
    def show(self):
        return np.full(SHAPE, np.nan)


def test_only_a_simulators_observations_must_be_finite():
    env = env_maker(f"{__name__}:Blinded")()
    assert np.isnan(env.spec.flatten_one(np.full(SHAPE, np.nan))).all()
    with pytest.raises(FloatingPointError, match="observation that is not finite"):
        env.reset(0)
