"""Normalize-and-Project and plasticity injection, on single networks and within training."""

import json

import cloudpickle
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.agents import AGENTS, SAC, static
from jaxrl.networks import BatchNorm, Net, UnitNorm, move_targets
from jaxrl.networks.precision import bfloat16_matmuls
from jaxrl.plasticity import (
    Injection,
    L2Init,
    NormalizeAndProject,
    Regularizer,
    Reset,
    weights_of,
    with_weights,
)
from jaxrl.plasticity.anatomy import anatomy_of
from jaxrl.plasticity.base import regularized
from jaxrl.plasticity.remodelling import remodelled
from jaxrl.policies.loading import export_policy
from jaxrl.testing.checks import example_spec
from jaxrl.training.fresh import state_shapes
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.training.spare_heads import with_spare_heads
from tests.plasticity import networks
from tests.plasticity.networks import Regressor, random_batch
from tests.support import assert_same_outcome, bits, train, weights

KEY, BATCH = jax.random.key(0), random_batch(16)
X = BATCH.observations
NAP, INJECTION = NormalizeAndProject(), Injection()


class Stacked(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Dense(5, name="first")(x))
        return nn.tanh(nn.Dense(1, name="out")(nn.relu(nn.Dense(4, name="second")(x))))


class BatchNormalized(nn.Module):
    has_bias: bool = True

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(4, self.has_bias, name="second")(nn.relu(nn.Dense(5, name="first")(x)))
        return nn.Dense(1, name="out")(nn.relu(BatchNorm(momentum=0.5, name="norm")(x)))


class Unbiased(BatchNormalized):
    """A bias before a BatchNorm has only rounding for a gradient, and Adam magnifies that."""

    has_bias: bool = False


def made(network, *interventions, agent=Regressor, seed=0, **options):
    agent = remodelled(agent(network=network, **options), [x._change() for x in interventions])
    return agent, jax.jit(lambda key: agent.init(key, None))(jax.random.key(seed))


def trained(agent, state, *regularizers, updates=5):
    """Updates as training does, and moves the target."""
    named = {str(number): x for number, x in enumerate(regularizers)}
    contexts = {k: x.context(agent, state, KEY, BATCH) for k, x in named.items()}

    def once(_, carry):
        state, memories = carry
        update = lambda state: agent.update(state, BATCH, KEY, 0)  # noqa: E731
        state = regularized(update, agent, state, named, memories)[0]
        for name, regularizer in named.items():
            state, _ = regularizer.after_update(state, memories[name], contexts[name])
        return move_targets(state, 0.25), memories

    memories = {k: x.init(state, contexts[k]) for k, x in named.items()}
    return jax.lax.fori_loop(0, updates, once, (state, memories))[0]


def applied(intervention, agent, state, seed=1):
    def apply(state):
        context = intervention.context(agent, state, KEY, BATCH)
        return intervention.apply(state, agent.init(jax.random.key(seed), None), context)

    return jax.jit(apply)(state)


@jax.jit
def outputs(state):
    return jnp.stack([state["net"](X), state["net"].apply_target(X)])


def arrays(state, part="params"):
    return {k.removeprefix("net/"): np.array(x) for k, x in weights_of(state, part).items()}


def frozen(state):
    return bits({k: x for k, x in arrays(state).items() if k.startswith("frozen_heads")})


def dense(w, name, x):
    return x @ w[f"{name}/kernel"] + w.get(f"{name}/bias", np.zeros(1))[None]


def test_added_norms_are_layer_norms_and_make_the_scale_of_a_matrix_idle():
    agent, state = made(Stacked, NAP)
    state = trained(agent, state, NAP)
    w, x = arrays(state), X
    assert ("first/bias" in w, "second/bias" in w, "out/bias" in w) == (True, False, True)
    for name in ("first", "second"):
        x = dense(w, name, x)
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        x = np.maximum(x * w[f"{name}/added_norm/scale"] + w[f"{name}/added_norm/bias"], 0)
    expected = np.tanh(dense(w, "out", x))
    np.testing.assert_allclose(outputs(state)[0], expected, atol=1e-5)
    scaled = with_weights(state, {"net/second/kernel": 7 * w["second/kernel"]})
    np.testing.assert_allclose(outputs(scaled)[0], expected, atol=1e-4)
    with bfloat16_matmuls():
        np.testing.assert_allclose(state["net"](X), expected, atol=0.05)
    # So ReDo renews a recycled unit's scale and offset.
    norms = {
        x.path: [link.path for link in x.norms] for x in anatomy_of(agent, state, BATCH).hidden
    }
    assert norms == {f"net/{x}": [f"net/{x}/added_norm"] for x in ("first", "second")}


@pytest.mark.parametrize(
    ("network", "hidden", "given_a_norm", "members"),
    [
        (networks.Deep, ["first", "second"], ["second"], 0),
        (networks.Ensemble, ["members/hidden"], ["members/hidden"], 1),
        (networks.Convolutional, ["conv", "more"], ["conv", "more"], 0),
        (networks.Mixing, ["stem", "inner", "back", "summed"], ["inner"], 0),
    ],
)
def test_each_hidden_matrix_keeps_its_norm_and_outputs_are_free(
    network, hidden, given_a_norm, members
):
    def norms(state, *paths):
        w = arrays(state)
        return np.sqrt(sum((w[x] ** 2).reshape(*w[x].shape[:members], -1).sum(-1) for x in paths))

    agent, before = made(network, NAP)
    after = trained(agent, before, NAP)
    assert list(before["net"].module.normalized) == given_a_norm
    for path in (x for x in arrays(before) if x.endswith("kernel")):
        assert not np.allclose(arrays(before)[path], arrays(after)[path])
        is_kept = np.allclose(norms(before, path), norms(after, path), rtol=1e-6)
        assert is_kept == (path.removesuffix("/kernel") in hidden), path
    for path in (x for x in arrays(before) if x.endswith("scale")):
        both = (path, path.replace("scale", "bias"))
        np.testing.assert_allclose(norms(after, *both), norms(before, *both), rtol=1e-6)
        assert arrays(after)[both[1]].any()


def test_scanned_layers_get_a_factor_each_and_scales_can_decay():
    nap = NormalizeAndProject(scale_offset="decay", decay=0.25)
    agent, state = made(networks.Scanned, nap)
    context, block = nap.context(agent, state, KEY, BATCH), "ScanBlock_0/Dense_0"
    w = arrays(state)
    edits = {
        f"net/{block}/kernel": w[f"{block}/kernel"] * np.float32([2, 5])[:, None, None],
        f"net/{block}/added_norm/scale": np.full((2, 4), 5, np.float32),
        f"net/{block}/added_norm/bias": np.full((2, 4), 4, np.float32),
    }
    after = arrays(
        nap.after_update(with_weights(state, edits), nap.init(state, context), context)[0]
    )
    np.testing.assert_allclose(after[f"{block}/kernel"], w[f"{block}/kernel"], rtol=1e-6)
    assert (after[f"{block}/added_norm/scale"] == 4).all()
    assert (after[f"{block}/added_norm/bias"] == 3).all()


def test_an_injected_net_is_the_sum_of_three_heads_and_its_encoder_learns_through_all():
    agent, state = made(Stacked, INJECTION)
    state = trained(agent, applied(INJECTION, agent, trained(agent, state))[0])
    w = arrays(state)

    def by_hand(first):
        features = jax.nn.relu(dense(w | {"first/kernel": first}, "first", X))

        def head(prefix):
            hidden = jax.nn.relu(dense(w, f"{prefix}second", features))
            return dense(w, f"{prefix}out", hidden)

        return jnp.tanh(head("frozen_heads/old_0/") + head("") - head("frozen_heads/anchor_0/"))

    np.testing.assert_allclose(outputs(state)[0], by_hand(w["first/kernel"]), atol=1e-6)
    slopes = jax.jit(jax.grad(lambda p: state["net"].replace(params=p)(X).sum()))
    expected = jax.jit(jax.grad(lambda x: by_hand(x).sum()))(w["first/kernel"])
    assert np.abs(expected).max() > 1e-3
    np.testing.assert_allclose(slopes(state["net"].params)["first"]["kernel"], expected, atol=1e-5)


class Projected(Regressor):
    def init(self, key, spec=None):
        optimizer, options = self.make_optimizer(0.1), {"projection": UnitNorm()}
        return {
            "net": Net.create(self.network(), optimizer, key, X[0], with_target=True, **options)
        }


class WithoutDescend(Regressor):
    def update(self, state, batch, key, step):
        net = state["net"]
        grads = jax.grad(lambda params: (net.replace(params=params)(X) ** 2).mean())(net.params)
        updates, opt_state = self.make_optimizer(0.1).update(grads, net.opt_state, net.params)
        params = optax.apply_updates(net.params, updates)
        return {"net": net.replace(params=params, opt_state=opt_state)}, {}


@pytest.mark.parametrize(
    ("network", "agent", "regularizers"),
    [
        (Stacked, Regressor, (NAP, L2Init(strength=1.0))),
        (Stacked, Projected, ()),
        (Stacked, WithoutDescend, ()),
        (networks.Ensemble, Regressor, ()),
        (BatchNormalized, Regressor, ()),
    ],
)
def test_injection_leaves_outputs_unchanged_and_frozen_heads_frozen(network, agent, regularizers):
    changes = (INJECTION, *(x for x in regularizers if x is NAP))
    agent, state = made(network, *changes, agent=agent, weight_decay=0.5)
    before = trained(agent, state, *regularizers)
    injected, metrics = applied(INJECTION, agent, before)
    assert metrics == {"injected": 1}
    assert not np.allclose(*outputs(before))  # the target lags
    np.testing.assert_array_equal(outputs(injected), outputs(before))

    adam, paths = injected["net"].opt_state[0][0], list(arrays(injected))
    in_head = np.array([injected["net"].module.is_in_head(x) for x in paths])
    assert adam.count.tolist() == np.where(in_head, 0, 5).tolist()
    for path, is_new, moment in zip(paths, in_head, jax.tree.leaves(adam.nu), strict=True):
        if path.endswith("kernel"):
            assert moment.any() != (is_new or path.startswith("frozen")), path

    after = trained(agent, injected, *regularizers)
    assert frozen(after) == frozen(injected) != {}
    moved = {k for k, x in arrays(after).items() if (x != arrays(injected)[k]).any()}
    assert moved >= {x for x in paths if x.endswith("kernel") and not x.startswith("frozen")}
    # The target's old head goes on closing its gap to the online one.
    old = next(x for x in paths if "old_0" in x and x.endswith("out/kernel"))
    gaps = [arrays(x, "target")[old] - arrays(x)[old] for x in (injected, after)]
    np.testing.assert_allclose(gaps[1], 0.75**5 * gaps[0], atol=1e-6)


def test_each_head_has_batch_statistics_of_its_own():
    agent, state = made(BatchNormalized, INJECTION)
    state = applied(INJECTION, agent, trained(agent, state))[0]
    after = trained(agent, state, updates=1)
    w, old, new = arrays(state), arrays(state, "statistics"), arrays(after, "statistics")
    features = np.maximum(dense(w, "first", X), 0)
    for head in ("", "frozen_heads/old_0/", "frozen_heads/anchor_0/"):
        expected = (old[f"{head}norm/mean"] + dense(w, f"{head}second", features).mean(0)) / 2
        np.testing.assert_allclose(new[f"{head}norm/mean"], expected, atol=1e-6)


@pytest.mark.slow
def test_injections_pile_up_until_there_is_no_room_and_a_full_reset_clears_them():
    twice = Injection(times=2)
    agent, state = made(Stacked, twice)
    for seed, count in ((1, 1), (2, 1), (3, 0)):
        before = trained(agent, state)
        state, metrics = applied(twice, agent, before, seed)
        assert metrics == {"injected": count}
        np.testing.assert_array_equal(outputs(state), outputs(before))
    assert bits(to_named(state)) == bits(to_named(before))
    assert frozen(applied(Reset(keep=0.5), agent, state)[0]) == frozen(state)
    reset = applied(Reset(), agent, state, seed=4)[0]
    np.testing.assert_allclose(outputs(reset), outputs(made(Stacked, seed=4)[1]), atol=1e-6)


def test_saved_networks_get_spare_heads_but_lose_none_that_they_use():
    plain_agent, plain = made(Unbiased)
    plain = trained(plain_agent, plain)
    agent, shapes = made(Unbiased, INJECTION)
    spare = from_named(shapes, with_spare_heads(shapes, to_named(plain)))
    np.testing.assert_array_equal(outputs(spare), outputs(plain))
    np.testing.assert_allclose(
        outputs(trained(agent, spare)), outputs(trained(plain_agent, plain)), atol=1e-4
    )
    back = from_named(plain, with_spare_heads(plain, to_named(spare)))
    assert bits(to_named(back)) == bits(to_named(plain))
    with pytest.raises(UserError, match="have had an injection"):
        with_spare_heads(plain, to_named(applied(INJECTION, agent, spare)[0]))
    with pytest.raises(UserError, match="normalize_and_project added"):
        with_spare_heads(plain, to_named(made(Unbiased, NAP)[1]))


@pytest.mark.parametrize("algo", ["dqn", "drq_v2", "flash_sac", "hyperzero", "sr_spr"])
def test_agents_with_unusual_networks_take_both(algo):
    agent = remodelled(AGENTS[algo](), [NAP._change(), INJECTION._change()])
    state = state_shapes(agent, example_spec(agent, False))
    for intervention in (NAP, INJECTION):
        assert intervention._require_fit(state, intervention.selection(agent, state)) is None
    for module in (net.module for name, net in state.items() if name != "temp"):
        hidden = [x for x in module.wiring.layers if not x.is_output]
        assert {x.path for x in hidden if x.is_activated} == set(module.normalized)
    assert cloudpickle.loads(cloudpickle.dumps(agent)) == agent


class Shrinking(Regularizer):
    """Takes no heed of its selection."""

    def after_update(self, state, memory, context):
        critic = {k: 0.999 * x for k, x in weights_of(state).items() if k.startswith("critic")}
        return with_weights(state, critic), memory


@pytest.mark.slow
def test_both_resume_exactly_and_their_policy_loads_and_exports(tmp_path):
    both = {
        "careless": {"kind": Shrinking},
        "normalize_and_project": {},
        "injection": {"at_steps": [50]},
        "reset": {"layers": "actor", "at_steps": [30]},
    }
    options = {"interventions": both, "max_steps": 100, "keep_interval": 10}
    results = train(tmp_path / "straight", **options)
    for stop in (50, 77, 100):
        train(tmp_path / "resumed", **options | {"max_steps": stop})
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")
    assert results.curves("injection/injected")[1].tolist() == [[2], [2]]

    start, due, soon, end = (
        jaxrl.load_policy(tmp_path / "straight", 0, x) for x in (10, 50, 60, 100)
    )
    old = "critic/frozen_heads/old_0/q1/value/kernel"
    assert not weights_of(start.state)[old].any()
    for policy in (soon, end):
        assert (
            weights_of(policy.state)[old] == weights_of(due.state)["critic/q1/value/kernel"]
        ).all()
    # An orthogonal kernel with a gain of √2 and 4 inputs has the norm √8.
    kernel = weights(tmp_path / "straight", 0)["critic/params/q1/trunk/hidden_0/kernel"]
    np.testing.assert_allclose(np.linalg.norm(kernel), 8**0.5, rtol=1e-5)

    exported = jaxrl.load_policy(export_policy(end, tmp_path / "policy"))
    np.testing.assert_array_equal(exported(X), end(X))
    assert "remodelling" in json.loads((tmp_path / "straight/config.json").read_text())


@pytest.mark.slow
def test_redo_recycles_normalised_units_and_their_norms_stay_held(folder):
    both = {"normalize_and_project": {}, "redo": {"at_steps": [50], "threshold": 0.5}}
    results = train(folder, interventions=both, max_steps=51, eval_interval=0)
    assert results.curves("redo/recycled")[1].min() > 0
    for seed in (0, 1):
        w, layer = weights(folder, seed), "critic/params/q1/trunk/hidden_0"
        norm = [w[f"{layer}/added_norm/{name}"] for name in ("scale", "bias")]
        # Both began with the norm √8: orthogonal with a gain of √2 and 4 inputs, and 8 ones.
        norms = [np.linalg.norm(x) for x in (w[f"{layer}/kernel"], norm)]
        np.testing.assert_allclose(norms, 8**0.5, rtol=1e-5)


@pytest.mark.slow
def test_a_branch_injects_into_a_run_that_had_no_spare_heads(tmp_path):
    train(tmp_path / "trunk", max_steps=100, keep_interval=50)
    branch = {"branch_from": tmp_path / "trunk", "branch_step": 50, "max_steps": 100}
    results = train(tmp_path / "branch", **branch, interventions={"injection": {"at_steps": [50]}})
    assert results.curves("injection/injected")[0].tolist() == [50]
    before = weights_of(jaxrl.load_policy(tmp_path / "trunk", 1, step=50).state)
    after = weights_of(jaxrl.load_policy(tmp_path / "branch", 1).state)
    for path in ("mean/kernel", "trunk/hidden_0/kernel"):
        assert (after[f"actor/frozen_heads/old_0/{path}"] == before[f"actor/{path}"]).all()


class Handmade(SAC):
    hidden_dims: tuple = static((8,))

    def init(self, key, spec):
        state = super().init(key, spec)
        return state | {"actor": state["actor"].replace(module=self.actor_module(spec))}


@pytest.mark.parametrize(
    ("given", "changes", "message"),
    [
        ({"normalize_and_project": {"layers": "critic/*/value"}}, {}, "selects no hidden"),
        ({"normalize_and_project": {"layers": "critik"}}, {}, "Did you mean 'critic'"),
        ({"normalize_and_project": {}}, {"hidden_dims": (1,)}, "actor/trunk/hidden_0 has one unit"),
        ({"normalize_and_project": {}}, {"algo": f"{__name__}:Handmade"}, "add layers to actor"),
        ({"injection": {"layers": "*/hidden_0", "at_steps": [50]}}, {}, "selects no head"),
        ({"injection": {"at_steps": [50, 60]}}, {}, "times is 1. Set it to 2"),
        ({x: {"kind": "injection", "at_steps": [50]} for x in "ab"}, {}, "Two interventions"),
    ],
)
def test_a_mistake_is_named_before_there_is_a_folder(folder, given, changes, message):
    with pytest.raises(UserError, match=message):
        train(folder, interventions=given, **changes)
    assert not folder.exists()


def test_matrices_of_other_layers_are_named():
    agent, state = made(networks.MLPWithWeightNorm, NAP)
    remark = NAP._require_fit(state, NAP.selection(agent, state))
    assert remark.endswith(": net/Dense_0/kernel.")
