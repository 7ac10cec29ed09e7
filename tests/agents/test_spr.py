"""SR-SPR and BBF: their updates against NumPy, their resets and schedules, and a toy task."""

import dataclasses
import functools
import re

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import Batch, Spec, UserError
from jaxrl.agents import AGENTS, BBF, SRSPR, make_agent
from jaxrl.config import load_config
from jaxrl.hyperparameters import with_traced_floats
from jaxrl.networks.self_predictive import max_pool
from jaxrl.plasticity import weights_of
from jaxrl.plasticity.plans import Plan
from jaxrl.training.fresh import count_weights
from jaxrl.training.regime import Regime
from jaxrl.training.scheduling import Timetable
from jaxrl.types import Frames, ObservationPart, with_weights, with_window
from tests.agents import spr_oracle as oracle

ENCODERS = {"sr_spr": {"channels": (8, 8, 8)}, "bbf": {"channels": (4, 8), "blocks": 1}}
ROWS, ACTIONS = 12, 3
both = pytest.mark.parametrize("algo", ENCODERS)


def spec_of(side, stack, actions):
    spec = Spec.discrete((ObservationPart((), (side, side)),), actions)
    return dataclasses.replace(spec, frames=Frames(stack, (0,)))


SPEC = spec_of(14, 2, ACTIONS)


def view(images):
    return 1.1 * images[..., ::-1, :, :]


@functools.cache
def small(algo):
    """The agent with a fixed augmentation, which the oracle can repeat, and its first state."""
    cls = type("Viewing", (AGENTS[algo],), {"augmented": lambda _, images, key: view(images)})
    sizes = {"hidden_dim": 6, "num_atoms": 11, "prediction_steps": 3, "max_horizon": 4}
    floats = {"horizon": 4, "critic_lr": 0.1, "tau": 0.25, "discount": 0.9}
    agent = cls.from_config({"encoder": ENCODERS[algo], **sizes, **floats}, algo)
    state = jax.device_get(jax.jit(agent.init, static_argnums=1)(jax.random.key(0), SPEC))
    rng = np.random.default_rng(0)

    def with_biases(weights):
        return jax.tree.map(lambda x: x + np.float32(rng.normal(0.02, 0.05, x.shape)), weights)

    net = state["critic"]
    return agent, {
        "critic": net.replace(params=with_biases(net.params), target=with_biases(net.target))
    }


def transitions():
    """Consecutive steps with a lost life, a time limit and a termination, and large rewards."""
    rng = np.random.default_rng(1)
    images = rng.integers(256, size=(2, ROWS, 14, 14, 2), dtype=np.uint8)
    masks, dones = np.ones(ROWS, np.float32), np.zeros(ROWS, np.float32)
    masks[[4, 9]], dones[[7, 9]] = 0, 1
    actions = np.eye(ACTIONS, dtype=np.float32)[rng.integers(ACTIONS, size=ROWS)]
    return Batch(images[0], actions, np.float32(rng.normal(0, 2, ROWS)), masks, dones, images[1])


def in_float64(tree):
    return jax.tree.map(np.float64, tree)


update = jax.jit(lambda agent, *inputs: agent.update(*inputs))


@pytest.mark.parametrize(("algo", "horizon"), [("sr_spr", 4.0), ("bbf", 2.6), ("bbf", 1.4)])
def test_an_update_agrees_with_numpy(algo, horizon):
    (agent, state), rows = small(algo), transitions()
    agent, importance = agent.replace(horizon=horizon), np.linspace(0.5, 1, ROWS, dtype=np.float32)
    batch = with_weights(with_window(rows, agent.replay_window_steps()), importance)
    after, metrics = update(with_traced_floats(agent), state, batch, jax.random.key(0), 7)

    viewed = rows._replace(observations=view(rows[0]), next_observations=view(rows[5]))
    steps = [Batch(*row) for row in zip(*in_float64(viewed), strict=True)]
    online, target = in_float64((state["critic"].params, state["critic"].target))
    wanted = [oracle.target_of(agent, online, target, steps[n:]) for n in range(ROWS)]

    def losses(weights):
        rows = [oracle.losses_of(agent, weights, target, steps[n:], wanted[n]) for n in range(ROWS)]
        errors, distances = np.array(rows).T
        return (importance * (errors + 5 * distances)).mean(), errors, distances.mean()

    names = ("critic_loss", "td_errors", "prediction_loss")
    for name, expected in zip(names, losses(online), strict=True):
        np.testing.assert_allclose(metrics[name], expected, rtol=1e-4, err_msg=name)

    # After one step, Adam's first moment is a tenth of the gradient.
    net, rng = jax.device_get(after["critic"]), np.random.default_rng(2)
    gradient = jax.tree.map(lambda x: 10 * x, in_float64(optax.tree.get(net.opt_state, "mu")))
    for part, weights in online.items():
        way = jax.tree.map(lambda x: rng.normal(0, 1e-7, x.shape), weights)
        up, down = (
            losses(online | {part: jax.tree.map(f, weights, way)})[0] for f in (np.add, np.subtract)
        )
        slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient[part], way)))
        assert slope == pytest.approx((up - down) / 2, rel=2e-3, abs=0), part

    trees = (online, gradient, target, net.params, net.target)
    for old, g, old_target, new, new_target in zip(*map(jax.tree.leaves, trees), strict=True):
        decay = 0.1 * old if algo == "bbf" and old.ndim > 1 else 0
        np.testing.assert_allclose(new, old - 0.1 * (g / (abs(g) + 1.5e-4) + decay), atol=1e-5)
        np.testing.assert_allclose(new_target, 0.25 * new + 0.75 * old_target, atol=1e-6)


def test_the_pool_has_flaxs_values_and_gradients_for_odd_and_even_sides():
    maps = np.float32(np.random.default_rng(0).normal(-1, 1, (2, 7, 6, 3)))
    flaxs = functools.partial(nn.max_pool, window_shape=(3, 3), strides=(2, 2), padding="SAME")

    def with_gradient(pool):
        return pool(maps), jax.grad(lambda x: (pool(x) ** 2).sum())(maps)

    ours, theirs = jax.jit(lambda: (with_gradient(max_pool), with_gradient(flaxs)))()
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-6)


def test_an_update_has_no_scatter_which_a_deterministic_gpu_would_crawl_through(monkeypatch):
    agent, state = small("bbf")
    batch = with_window(transitions(), agent.replay_window_steps())
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    traced = jax.jit(agent.update).trace(state, batch, jax.random.key(0), 1)
    program = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.convolution" in program
    assert not re.findall(r"stablehlo\.\w*scatter", program)


def test_the_first_update_copies_the_target_and_black_images_do_no_harm():
    agent, state = small("bbf")
    fresh = jax.tree.map(lambda x: x * (x.ndim > 1), state)  # with biases of 0
    batch = with_weights(with_window(transitions(), 4), np.ones(ROWS, np.float32))
    batch = jax.tree.map(lambda x: 0 * x if x.dtype == np.uint8 else x, batch)
    after, _ = update(with_traced_floats(agent), fresh, batch, jax.random.key(0), 0)
    for path, weights in weights_of(after).items():
        assert np.isfinite(weights).all()
        assert np.array_equal(weights, weights_of(after, "target")[path])


def test_the_target_acts_and_the_online_weights_give_values():
    (agent, state), rows = small("sr_spr"), transitions()
    net, atoms = state["critic"], oracle.atoms_of(agent)
    online, target = (
        np.array([oracle.probabilities(in_float64(x), image) @ atoms for image in rows[0]])
        for x in (net.params, net.target)
    )
    assert (online.argmax(1) != target.argmax(1)).any()
    actions, values = jax.jit(lambda: (agent.act(state, rows[0]), agent.value(state, *rows[:2])))()
    assert np.array_equal(actions.argmax(1), target.argmax(1))
    np.testing.assert_allclose(values, (online * rows.actions).sum(1), atol=1e-4)


def test_each_stack_gets_one_of_64_shifts_and_a_gain_within_a_tenth():
    image = np.random.default_rng(0).integers(1, 256, (10, 10, 2), dtype=np.uint8)
    found = np.asarray(jax.jit(SRSPR().augmented)(np.stack([image] * 1000), jax.random.key(0)))
    padded = np.pad(image, ((4, 4), (4, 4), (0, 0)), "edge")
    crops = np.array([padded[y : y + 10, x : x + 10] for y, x in np.ndindex(8, 8)])
    ratios = (found[:, None] / crops[None]).reshape(1000, 64, -1)
    fits = np.ptp(ratios, axis=-1) < 1e-5
    assert (fits.sum(1) == 1).all()
    assert fits.any(0).all()
    gains = ratios[fits][:, 0]
    assert (gains.min(), gains.max()) == pytest.approx((0.9, 1.1))
    assert gains.std() == pytest.approx(0.048, abs=0.004)


def test_epsilon_falls_from_the_end_of_the_warm_up():
    found = [SRSPR().exploring_at(step, 0, 1).epsilon for step in (1, 2000, 3000, 4001, 10**5)]
    assert found == pytest.approx([1, 1, 1001 / 2001, 0, 0])


def default_run(algo):
    config = load_config(f"{algo}_default", {})
    agent, plan = make_agent(algo, config.hyperparameters), Plan.create(config.settings)
    return agent, plan, Regime.create(SPEC, config.settings)


@pytest.mark.parametrize(("algo", "keep", "period"), [("sr_spr", 0.8, 5000), ("bbf", 0.5, 20_000)])
def test_resets_shrink_the_convolutions_and_redraw_the_rest(algo, keep, period):
    (agent, fresh), (_, plan, regime) = small(algo), default_run(algo)
    assert all(
        x.schedule.at_steps == (*range(period, 10**5, period),) for x in plan.scheduled.values()
    )
    assert regime.updates_by(2 * period) - regime.updates_by(period) == 40_000

    @jax.jit
    def reset(state):
        for intervention, _, _ in plan.scheduled.values():
            state, _ = intervention.apply(state, fresh, intervention.context(agent, state, 0, None))
        return state

    before = jax.tree.map(lambda x: 3 * x + 1, fresh)
    after = jax.device_get(reset(before))
    assert not any(x.any() for x in jax.tree.leaves(after["critic"].opt_state))
    for part in ("params", "target"):
        old, new = weights_of(before, part), weights_of(fresh, part)
        for path, found in weights_of(after, part).items():
            share = keep if "conv" in path or "stage" in path else 0
            np.testing.assert_allclose(
                found, share * old[path] + (1 - share) * new[path], atol=1e-6
            )


def test_a_reset_gives_the_target_a_draw_of_its_own():
    state = jax.jit(small("sr_spr")[0].init, static_argnums=1)(jax.random.key(0), SPEC)
    online, target = (weights_of(state, part) for part in ("params", "target"))
    assert all((online[path] != target[path]).all() for path in online if "kernel" in path)


def test_bbf_anneals_for_10000_updates_after_each_reset():
    timetable = Timetable(*default_run("bbf"))
    updates_since = {1999: 0, 4499: 5000, 20_000: 36_002, 20_001: 2, 81_000: 2000, 10**5: 40_000}
    for step, updates in updates_since.items():
        x = min(updates / 10_000, 1)
        expected = {"horizon": 10 * 0.3**x, "discount": 1 - 0.03 * 0.1**x}
        assert timetable.values(step) == pytest.approx(expected)


def test_the_full_networks_have_the_published_layers():
    def weights(layers, channels, width):
        layers += [(3, channels + 6, channels), (3, channels, channels)]
        layers += [(1, 11 * 11 * channels, width), (1, width, width), (1, width, 51 * (1 + 6))]
        return sum((side * side * inputs + 1) * outputs for side, inputs, outputs in layers)

    stages = [(3, 4, 64), *[(3, 64, 64)] * 4, (3, 64, 128), *[(3, 128, 128)] * 9]
    pong = spec_of(84, 4, 6)
    assert count_weights(BBF(), pong) == weights(stages, 128, 2048)
    assert count_weights(SRSPR(), pong) == weights([(8, 4, 32), (4, 32, 64), (3, 64, 64)], 64, 512)


def train(folder, algo, blank=False, **changes):
    """Trains the default config, made small, with one reset."""
    config = jaxrl.read_config(f"{algo}_default")
    resets = {k: {**x, "at_steps": [100]} for k, x in config["interventions"].items()}
    encoder = {"channels": (8, 8), "kernel_size": 3, "strides": 2}
    encoder = encoder if algo == "sr_spr" else {"channels": (8,), "blocks": 1}
    settings = {"encoder": encoder, "hidden_dim": 32, "critic_lr": 2e-3, "tau": 0.1}
    settings |= {"num_atoms": 21, "prediction_steps": 2, "random_shift": 2, "epsilon_delay": 0}
    settings |= {"start_training": 50, "max_steps": 400, "updates_per_step": 1, "batch_size": 16}
    settings |= {"env_name": "tests.pixel_toys:Stripes", "eval_env_kwargs": None}
    settings |= {"env_kwargs": {"discrete": True, "blank": blank, "size": 8, "length": 20}}
    # Without a low discount, a reward at every step would add up to more than the atoms hold.
    settings |= {"discount": 0.5, "eval_episodes": 16}
    settings |= {"action_repeat": 1, "frame_stack": 1, "image_size": None, "interventions": resets}
    settings |= {"eval_interval": 400, "log_interval": 0, "diagnostics_interval": 0}
    settings |= {"seeds": (0,), "workers": 0, "tqdm": False}
    return jaxrl.train(config, save_dir=folder, **settings | changes)


@pytest.mark.slow
@both
def test_each_learns_to_tell_stripes_apart_but_not_from_blank_images(algo, tmp_path):
    # The best return is 20. Guesses give 10, with a deviation of 0.56 over the 16 games.
    assert train(tmp_path / "stripes", algo).returns[:, -1].min() > 19
    assert train(tmp_path / "blank", algo, blank=True).returns[:, -1].max() < 12.5


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 11}, "between 1 and max_horizon, which is 10"),
        ({"n_step": 3}, "horizon"),
        ({"encoder": {"kind": "conv", "flatten": True}}, "needs a feature map"),
        ({"encoder": {"block": 1}}, "Did you mean 'blocks'"),
        ({"env_kwargs": {"discrete": True, "level": True}}, "only from images of one size"),
    ],
)
def test_mistakes_are_refused_before_training(folder, changes, message):
    with pytest.raises(UserError, match=message):
        train(folder, "bbf", **changes)
    assert not folder.exists()
