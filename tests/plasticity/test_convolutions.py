"""Interventions and diagnostics on image encoders, in which a channel is a unit."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.agents import BBF, SRSPR, DrQ, DrQV2
from jaxrl.config import load_config
from jaxrl.networks import Net
from jaxrl.plasticity import ContinualBackprop, ReDo, ShrinkPerturb, diagnostics, weights_of
from jaxrl.plasticity.anatomy import anatomy_of
from jaxrl.plasticity.listening import listen
from jaxrl.plasticity.plans import Plan
from jaxrl.training import intervention_checks
from jaxrl.training.named_arrays import to_named
from jaxrl.training.regime import Regime
from tests.agents.test_trees import IMAGE, MIXED, random_observations, spec_of
from tests.plasticity.networks import Regressor, changes, edited, random_state
from tests.plasticity.test_interventions import mask

KEY, SPEC = jax.random.key(0), spec_of(MIXED)
ENCODER = {"channels": (2, 3), "kernel_size": 2, "strides": (1, 2), "padding": "SAME"}
SMALL = {"encoder": ENCODER, "latent_dim": 3, "hidden_dims": (2,)}
FIRST, LAST = "camera/conv_0", "camera/conv_1"
FEATURES = 3 * 3 * 3  # the six values of the other leaf follow them


def batch_of(spec, rows=32):
    return spec.blank_batch(rows)._replace(observations=random_observations(spec, rows))


BATCH = batch_of(SPEC)


def with_dead_channels(agent):
    """Returns a state in which channel 0 of the first layer, and 1 of the last, never fire."""
    state = jax.tree.map(lambda x: x * x.dtype.type(0.1 if x.ndim > 1 else 1), alive(agent))
    return edited(state, conv_0__bias=(0, -99), conv_1__bias=(1, -99))


def alive(agent):
    everywhere = (slice(None), 2)
    return edited(random_state(agent, 0, SPEC), conv_0__bias=everywhere, conv_1__bias=everywhere)


def outputs(agent, state):
    features = state["encoder"](BATCH.observations)
    encoder = state["encoder"]
    for_target = features if encoder.target is None else encoder.apply_target(BATCH.observations)
    target = state["critic"].apply_target(for_target, BATCH.actions)
    return state["actor"](features), state["critic"](features, BATCH.actions), target


def expected_changes():
    outgoing = mask((FEATURES + 6, 3), np.s_[1:FEATURES:3])
    masks = {
        ("encoder", f"{FIRST}/kernel"): mask((2, 2, 2, 2), np.s_[..., 0]),
        ("encoder", f"{FIRST}/bias"): mask(2, 0),
        ("encoder", f"{LAST}/kernel"): mask((2, 2, 2, 3), np.s_[..., 0, :], np.s_[..., 1]),
        ("encoder", f"{LAST}/bias"): mask(3, 1),
        ("actor", "latent/kernel"): outgoing,
        ("critic", "latent/kernel"): outgoing,
    }
    parts = ("params", "opt_state/0/mu", "opt_state/0/nu")
    return {f"{net}/{part}/{path}": x for (net, path), x in masks.items() for part in parts}


def as_lists(masks):
    return {name: x.tolist() for name, x in masks.items()}


@pytest.mark.parametrize("cls", [DrQ, DrQV2])
def test_redo_cuts_a_shared_encoders_channel_from_every_net_that_reads_it(cls):
    agent, redo = cls(**SMALL), ReDo(layers=("encoder",), threshold=0.0)
    state, fresh = with_dead_channels(agent), random_state(agent, 1, SPEC)

    @jax.jit
    def recycled(state):
        after, metrics = redo.apply(state, fresh, redo.context(agent, state, KEY, BATCH))
        return after, metrics, outputs(agent, state), outputs(agent, after)

    after, metrics, old, new = recycled(state)
    expected = expected_changes()
    if cls is DrQV2:  # whose target critics read the online encoder
        expected["critic/target/latent/kernel"] = expected["critic/params/latent/kernel"]
    assert as_lists(changes(state, after)) == as_lists(expected)
    assert metrics["recycled"] == 2
    assert after["encoder"].params["camera"]["conv_1"]["bias"][1] > 0  # so the new channel fires
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6), old, new)


def test_continual_backprop_replaces_the_same_entries_as_redo():
    agent = DrQ(**SMALL)
    regularizer = ContinualBackprop(layers=("encoder",), rate=0.5, maturity=0.0)
    state = with_dead_channels(agent)

    @jax.jit
    def step(state):
        context = regularizer.context(agent, state, KEY, BATCH)
        return regularizer.after_update(state, regularizer.init(state, context), context)[0]

    assert as_lists(changes(state, step(state))) == as_lists(expected_changes())


def test_shrink_and_perturb_blends_a_convolution_and_its_target():
    agent, soft = DrQ(**SMALL), ShrinkPerturb(layers=("*/conv_1",), keep=0.75)
    state, fresh = (random_state(agent, seed, SPEC) for seed in (0, 1))
    after = jax.jit(lambda: soft.apply(state, fresh, soft.context(agent, state, KEY, BATCH))[0])()
    names = {f"encoder/{x}/{LAST}/{y}" for x in ("params", "target") for y in ("kernel", "bias")}
    assert changes(state, after).keys() == names
    for name in names:
        blend = 0.75 * to_named(state)[name] + 0.25 * to_named(fresh)[name]
        np.testing.assert_allclose(to_named(after)[name], blend, atol=1e-6)


def test_diagnostics_count_every_position_and_rank_the_encoders_features(monkeypatch):
    monkeypatch.setattr(diagnostics, "POSITIONS_PER_ROW", 9)  # all of the last layer's
    agent = DrQ(**SMALL)
    state = with_dead_channels(agent)

    @jax.jit
    def examined(state):
        inputs = listen(agent, state, BATCH.observations, BATCH.actions)
        return diagnostics.examine(agent, state, BATCH, lambda state, _: state), inputs

    examination, inputs = jax.device_get(examined(state))
    first = f"encoder/{FIRST}"
    assert examination.activations[first].shape == (32 * 9, 2)  # of 32 × 36
    sizes = np.abs(inputs[f"encoder/{LAST}"]).mean(0)
    np.testing.assert_allclose(examination.sizes[first].mean(0), sizes, rtol=1e-4)

    row = diagnostics.summarize(examination, 0.025)
    dead = [row[f"encoder/{x}dead"] for x in ("", f"{FIRST}/", f"{LAST}/")]
    assert dead == [2 / 5, 1 / 2, 1 / 3]
    features = inputs["actor/latent"]
    for name, matrix in {"": features, f"{LAST}/": features[:, :FEATURES].reshape(-1, 3)}.items():
        shares = np.linalg.svd(matrix.astype(float), compute_uv=False)
        shares /= shares.sum()
        assert row[f"encoder/{name}effective_rank"] == pytest.approx(np.prod(shares**-shares), 1e-3)


def wiring(agent, spec):
    anatomy = anatomy_of(agent, random_state(agent, 0, spec), batch_of(spec))
    readers = {x.path: {link.path for link in x.readers} for x in anatomy.hidden}
    return readers, anatomy


class Pooled(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = nn.max_pool(nn.relu(nn.Conv(2, (2, 2), name="pooled")(images / 255)), (2, 2), (2, 2))
        x = nn.relu(nn.Conv(3, (2, 2), name="flattened")(x)).reshape(*x.shape[:-3], -1)
        detached = nn.Dense(1, name="detached")(jax.lax.stop_gradient(x))
        return jnp.concatenate([nn.Dense(1, name="out")(nn.LayerNorm()(x)), detached], -1)


class OnImages(Regressor):
    def init(self, key, spec):
        observation = spec.blank_transition().observations
        return {"net": Net.create(Pooled(), self.make_optimizer(0.1), key, observation)}


def test_channels_are_followed_through_pooling_layer_norm_and_stop_gradient():
    readers, anatomy = wiring(OnImages(), spec_of(IMAGE))
    assert readers == {
        "net/pooled": {"net/flattened"},
        "net/flattened": {"net/out", "net/detached"},
    }
    (norm,) = anatomy.hidden[0].norms or anatomy.hidden[1].norms
    np.testing.assert_array_equal(norm.positions, np.arange(27).reshape(9, 3))


@pytest.mark.parametrize(
    ("agent", "hidden", "mixed"),
    [
        (SRSPR(hidden_dim=3, encoder=ENCODER), {"conv_0": "conv_1"}, ["conv_1"]),
        (
            BBF(hidden_dim=3, encoder={"kind": "impala", "channels": (2,), "blocks": 1}),
            {"stage_0_block_0_in": "stage_0_block_0_out"},
            ["stage_0", "stage_0_block_0_out"],
        ),
    ],
)
def test_channels_that_are_summed_or_min_max_scaled_are_left_alone(agent, hidden, mixed):
    readers, anatomy = wiring(agent, spec_of(IMAGE, discrete=True))
    assert readers == {
        **{f"critic/encoder/{k}": {f"critic/encoder/{x}"} for k, x in hidden.items()},
        "critic/projection": {"critic/value", "critic/advantage", "critic/predictor"},
        "critic/transition/conv_0": {"critic/transition/conv_1"},
    }
    assert set(anatomy.mixed) == {f"critic/encoder/{x}" for x in mixed}
    assert set(anatomy.heads) == {"critic/value", "critic/advantage"}


def test_the_online_weights_are_measured_although_the_target_acts():
    agent, spec = SRSPR(hidden_dim=3, encoder=ENCODER), spec_of(IMAGE, discrete=True)
    state = edited(random_state(agent, 0, spec), encoder__conv_0__bias=(0, -999))
    inputs = jax.jit(lambda state: listen(agent, state, *batch_of(spec)[:2]))(state)
    assert weights_of(state, "target")["critic/encoder/conv_0/bias"][0] > -9
    assert inputs["critic/encoder/conv_1"].any(0).tolist() == [False, True]


def test_the_user_is_told_which_convolutions_are_left_alone(capsys):
    agent, spec = SRSPR(hidden_dim=3, encoder=ENCODER), spec_of(IMAGE, discrete=True)
    settings = load_config({"algo": "sr_spr", "interventions": {"redo": {}}}, {}).settings
    intervention_checks.check(
        Plan.create(settings), agent, Regime.create(spec, settings), batch_of(spec)
    )
    assert "min-max scaling: critic/encoder/conv_1.\n" in capsys.readouterr().err
