"""DrQ and DrQ-v2: their updates, their published settings, and that they learn from images."""

import dataclasses
import functools
import itertools

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl.agents import make_agent
from jaxrl.config import load_config, read_config
from jaxrl.errors import UserError
from jaxrl.plasticity.plans import Plan
from jaxrl.training.named_arrays import to_named
from jaxrl.types import Spec
from jaxrl.types.batches import WeightedBatch
from jaxrl.types.frames import Frames
from jaxrl.types.observations import ObservationPart
from tests.agents import pixel_oracle
from tests.agents.test_every_agent import scrambled
from tests.support import bits

both = pytest.mark.parametrize("algo", pixel_oracle.UPDATES)
SHAPES = {"front": (8, 7, 1), "joints": (2,), "side": (7, 7, 1)}
PARTS = tuple(ObservationPart((name,), shape) for name, shape in SHAPES.items())
SPEC = dataclasses.replace(Spec.create(PARTS, [-1, -1], 1), frames=Frames(2, (0, 2)))
SHARED = {"hidden_dims": (5, 4), "latent_dim": 3, "discount": 0.9, "tau": 0.3}
SHARED |= {"actor_lr": 0.01, "critic_lr": 0.02}
SMALL = {
    "drq": {"encoder": {"channels": (2, 2)}, "temp_lr": 0.03},
    "drq_v2": {
        "encoder": {"channels": (2, 2), "strides": (2, 1)},
        "exploration_noise": 0.8,
        "noise_clip": 1.1,
    },
}


@functools.cache
def small(algo):
    agent = make_agent(algo, SHARED | SMALL[algo])
    return agent, jax.jit(lambda key: agent.init(key, SPEC))


def random_batch(rng, size=32):
    def observations():
        images = {
            x: rng.integers(256, size=(size, *SHAPES[x][:2], 2), dtype=np.uint8)
            for x in ("front", "side")
        }
        return images | {"joints": np.float32(rng.normal(size=(size, 2)))}

    actions = np.float32(rng.uniform(-1, 1, (size, 2)))
    rewards, weights = np.float32(rng.random((2, size)))
    masks, dones = np.float32(rng.integers(2, size=(2, size)))
    return WeightedBatch(observations(), actions, rewards, masks, dones, observations(), weights)


@both
def test_updates_match_numpy(algo):
    """The batch has two cameras, joints and importance weights, and is taken in two pieces."""
    (agent, init), rng = small(algo), np.random.default_rng(0)
    state, expected = scrambled(init(jax.random.key(0)), rng)
    update = jax.jit(agent.update)
    for step in range(2):
        batch, key = random_batch(rng), jax.random.key(step)
        state, metrics = update(state, batch, key, step)
        assert metrics["encoder_gnorm"] > 1e-3
        for name, value in pixel_oracle.UPDATES[algo](agent, expected, batch, key).items():
            np.testing.assert_allclose(metrics[name], value, 1e-4, 1e-6, err_msg=name)
        for name, value in to_named(state).items():
            np.testing.assert_allclose(value, expected[name], 1e-3, 1e-5, err_msg=name)


def test_the_packaged_reset_keeps_all_of_the_encoder_and_renews_all_else():
    (agent, init), rng = small("drq"), np.random.default_rng(0)
    reset, schedule, _ = Plan.create(load_config("drq_default", {}).settings).scheduled["reset"]
    assert schedule.every_steps == 100_000
    old = jax.tree.map(
        lambda x: x + rng.integers(1, 9, x.shape).astype(x.dtype),
        jax.device_get(init(jax.random.key(0))),
    )
    fresh = init(jax.random.key(1))
    context = reset.context(agent, old, jax.random.key(2), random_batch(rng))
    new = jax.jit(lambda *states: reset.apply(*states, context)[0])(old, fresh)
    assert new["encoder"].target is not None
    assert bits(to_named(new)) == bits(to_named(fresh | {"encoder": old["encoder"]}))
    assert not Plan.create(
        load_config("drq_default", {"interventions.reset": None}).settings
    ).scheduled


@pytest.mark.parametrize(
    ("algo", "frame", "counts"),
    [
        # The authors of DrQ with resets state these in their code, for 6 action dimensions.
        ("drq", (64, 64, 1), {"encoder": 388_416, "actor": 286_882, "critic": 366_232}),
        ("drq_v2", (84, 84, 3), {"encoder": 30_368, "actor": 3_068_124, "critic": 4_178_136}),
    ],
)
def test_the_packaged_networks_have_the_published_sizes(algo, frame, counts):
    agent = make_agent(algo, load_config(f"{algo}_default", {}).hyperparameters)
    spec = Spec.create((ObservationPart((), frame),), -np.ones(6), 1)
    spec = dataclasses.replace(spec, frames=Frames(3, (0,)))
    state = jax.eval_shape(lambda: agent.init(jax.random.key(0), spec))
    assert {
        name: sum(x.size for x in jax.tree.leaves(state[name].params)) for name in counts
    } == counts


@both
def test_kernels_start_with_the_authors_gains(algo):
    for name, value in to_named(small(algo)[1](jax.random.key(0))).items():
        is_orthogonal = algo == "drq_v2" or "latent" not in name
        if name.endswith("kernel") and "opt_state" not in name and is_orthogonal:
            is_unit = "log_std" in name if algo == "drq" else "conv" not in name
            gains = np.linalg.svd(value.reshape(-1, value.shape[-1]), compute_uv=False)
            np.testing.assert_allclose(gains, 1 if is_unit else np.sqrt(2), 1e-5, err_msg=name)


@both
def test_training_batches_are_shifted(algo):
    batch = random_batch(np.random.default_rng(0))
    batch = batch._replace(next_observations=batch.observations)
    shifted = jax.jit(small(algo)[0].augment_drawn_batch)(batch, jax.random.key(0))
    images = [
        x["front"] for x in (batch.observations, shifted.observations, shifted.next_observations)
    ]
    for first, second in itertools.combinations(images, 2):
        assert np.not_equal(first, second).any((1, 2, 3)).mean() > 0.8


def test_drq_v2_clips_its_noise_only_in_the_losses():
    agent, init = small("drq_v2")
    agent, state = agent.replace(exploration_noise=0.5, noise_clip=0.01), init(jax.random.key(0))
    observations, key = random_batch(np.random.default_rng(0)).observations, jax.random.key(1)
    noise = 0.5 * jax.random.normal(key, (32, 2))
    expected = np.clip(jax.jit(agent.act)(state, observations) + noise, -1, 1)
    np.testing.assert_allclose(
        jax.jit(agent.explore)(state, observations, key), expected, atol=1e-5
    )


@both
def test_an_encoder_for_one_head_is_refused(algo):
    with pytest.raises(UserError, match=r"Give those options as --config\.encoder"):
        make_agent(algo, {"critic_network": {"encoder": {"channels": (2,)}}})


TOY = {"env_name": "tests.pixel_toys:Stripes", "image_size": None, "action_repeat": 1}
TOY |= {"encoder": {"channels": (4,), "strides": 2}, "latent_dim": 8, "hidden_dims": (16,)}
TOY |= {"actor_lr": 3e-3, "critic_lr": 3e-3, "discount": 0.5, "batch_size": 16}
TOY |= {"start_training": 50, "eval_episodes": 20, "seeds": (0,), "workers": 0, "tqdm": False}
TOY |= {"log_interval": 0, "diagnostics_interval": 0}


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "steps"), [("drq", 750), ("drq_v2", 1500)])
def test_stripes_are_learned_unless_they_are_blanked(algo, steps, tmp_path):
    """The best return is 10. Without images any policy gets 5, with a deviation of at most 0.36."""
    config = read_config(f"{algo}_default") | TOY | {"max_steps": steps, "eval_interval": steps}

    def score(blank):
        kwargs, folder = {"blank": blank, "level": True}, tmp_path / str(blank)
        return jaxrl.train(config, env_kwargs=kwargs, save_dir=folder).returns.item()

    assert score(blank=False) > 9
    assert 3.5 < score(blank=True) < 6.5
