"""Checks exactly which entries each intervention changes, and to what."""

import jax
import numpy as np
import pytest

from jaxrl import Spec
from jaxrl.agents import SAC, FisherBRC
from jaxrl.plasticity import ContinualBackprop, L2Init, OptimizerReset, ReDo, Reset, ShrinkPerturb
from jaxrl.plasticity.base import regularized
from jaxrl.training.named_arrays import to_named
from tests.plasticity import networks
from tests.plasticity.networks import Regressor, changes, edited, random_batch, random_state

SPEC, KEY, BATCH = Spec.create(2, [-1], [1]), jax.random.key(0), random_batch()
AGENT = SAC(hidden_dims=(3, 3), critic_network={"norm": "batch"})
STATE, FRESH = (random_state(AGENT, seed, SPEC) for seed in (0, 1))
NAMES = set(to_named(STATE))


@jax.jit
def apply(intervention, agent, state, fresh):
    return intervention.apply(state, fresh, intervention.context(agent, state, KEY, BATCH))


def changed_arrays(intervention):
    after = apply(intervention, AGENT, STATE, FRESH)[0]
    changed = changes(STATE, after)
    assert all(mask.all() for mask in changed.values())
    return set(changed), to_named(after)


def names(*, having, without=()):
    return {x for x in NAMES if any(y in x for y in having) and not any(y in x for y in without)}


@pytest.mark.parametrize(
    ("intervention", "expected"),
    [
        (Reset(), NAMES),
        (Reset(exclude=("temp",)), names(having=["actor/", "critic/"])),
        (Reset(layers=("critic",), targets="keep"), names(having=["critic/"], without=["target"])),
        (
            Reset(layers=("critic/*/value", "actor/mean"), step_count="keep"),
            names(having=["value/", "/mean/"]),
        ),
        (Reset(layers=("*/hidden_1",), step_count="keep"), names(having=["hidden_1"])),
        (Reset(layers=("*/norm_0",), moments="keep"), names(having=["norm_0"], without=["opt_"])),
        (OptimizerReset(), names(having=["opt_state"])),
        (
            OptimizerReset(layers=("actor/*/bias",), step_count="keep"),
            {x for x in names(having=["actor/opt_state"]) if x.endswith("bias")},
        ),
    ],
)
def test_a_reset_makes_exactly_these_arrays_fresh(intervention, expected):
    changed, after = changed_arrays(intervention)
    assert changed == expected != set()
    assert all((after[name] == to_named(FRESH)[name]).all() for name in expected)


@pytest.mark.parametrize("targets", ["reset", "copy"])
def test_shrink_and_perturb_blends_weights_and_leaves_moments_and_the_temperature(targets):
    changed, after = changed_arrays(ShrinkPerturb(keep=0.75, targets=targets))
    assert changed == names(having=["/params/", "/target/"], without=["temp"])
    for name in changed:
        source = name.replace("target", "params") if targets == "copy" else name
        blend = 0.75 * to_named(STATE)[source] + 0.25 * to_named(FRESH)[source]
        np.testing.assert_allclose(after[name], blend, atol=1e-6)


def test_only_the_arrays_that_are_reset_lose_their_step_counts():
    after = apply(Reset(layers=("actor/mean",)), AGENT, STATE, FRESH)[0]
    is_reset = [name.startswith("mean/") for name in to_named(STATE["actor"].params)]
    counts = {k: x.tolist() for k, x in changes(STATE, after).items() if k.endswith("count")}
    assert counts == {"actor/opt_state/0/count": is_reset}


def test_a_full_reset_cures_infinite_weights():
    broken = jax.tree.map(lambda x: np.full_like(x, np.inf) if x.dtype.kind == "f" else x, STATE)
    assert changes(FRESH, apply(Reset(), AGENT, broken, FRESH)[0]) == {}


def test_a_pretrained_net_is_reached_only_by_its_name():
    agent = FisherBRC(hidden_dims=(3,), behavior_hidden_dims=(3,))
    state = random_state(agent, 0, SPEC)
    assert "behavior/mean/bias" not in Reset(layers=("*/mean",)).selection(agent, state)
    assert "behavior/mean/bias" in Reset(layers=("behavior/m*",)).selection(agent, state)


def mask(shape, *indices):
    marked = np.zeros(shape, bool)
    for index in indices:
        marked[index] = True
    return marked


def assert_changes(before, after, expected, count=False):
    """Asserts that the weights and both of Adam's moments changed where `expected`'s masks say."""
    parts = ("params", "opt_state/0/mu", "opt_state/0/nu")
    wanted = {f"net/{part}/{name}": x.tolist() for name, x in expected.items() for part in parts}
    counts = [name in expected for name in to_named(before["net"].params)]
    wanted |= {"net/opt_state/0/count": counts} if count else {}
    assert {name: x.tolist() for name, x in changes(before, after).items()} == wanted
    arrays = to_named(after)
    assert not any(arrays[k][x].any() for k, x in changes(before, after).items() if "opt_" in k)


def test_redo_on_a_2_4_1_network_with_a_dead_unit_in_one_seed():
    agent, alive = Regressor(), {"hidden__bias": (slice(None), 3)}
    healthy = edited(random_state(agent, 1), **alive)
    ill = edited(edited(random_state(agent, 0), **alive), hidden__bias=(2, -50))
    fresh = random_state(agent, 2)
    both = jax.tree.map(lambda *x: np.stack(x), ill, healthy)
    after, metrics = jax.vmap(lambda state: apply(ReDo(), agent, state, fresh))(both)
    cured, untouched = (jax.tree.map(lambda x, i=i: x[i], after) for i in (0, 1))

    assert metrics["recycled"].tolist() == [1, 0]
    assert changes(healthy, untouched) == {}
    np.testing.assert_array_equal(cured["net"](BATCH.observations), ill["net"](BATCH.observations))
    unit = {"hidden/kernel": mask((2, 4), np.s_[:, 2]), "hidden/bias": mask(4, 2)}
    assert_changes(ill, cured, unit | {"out/kernel": mask((4, 1), 2)})
    params = cured["net"].params
    assert (params["hidden"]["kernel"][:, 2] == fresh["net"].params["hidden"]["kernel"][:, 2]).all()
    assert params["out"]["kernel"][2] == 0


def test_redo_follows_a_unit_through_a_norm_and_a_concatenation_and_zeroes_last():
    agent = Regressor(network=networks.Deep)
    state = edited(random_state(agent, 0), norm__bias=(slice(None), [9, -50, 9, 9]))
    state = edited(state, second__kernel=(np.s_[:, 0], 1e-5), second__bias=(0, 1e-5))
    after, _ = apply(ReDo(), agent, state, random_state(agent, 1))
    expected = {
        "first/kernel": mask((2, 4), np.s_[:, 1]),
        **dict.fromkeys(("first/bias", "norm/scale", "norm/bias"), mask(4, 1)),
        "second/kernel": mask((6, 3), 2 + 1, np.s_[:, 0]),
        "second/bias": mask(3, 0),
        "out/kernel": mask((3, 1), 0),
    }
    assert_changes(state, after, expected)
    assert not after["net"].params["second"]["kernel"][3].any()


def test_redo_within_a_vmapped_ensemble_and_with_targets():
    agent = Regressor(network=networks.Ensemble)
    state = edited(random_state(agent, 0), hidden__bias=(slice(None), 3))
    state, fresh = edited(state, hidden__bias=((1, 3), -50)), random_state(agent, 1)
    expected = {
        "members/hidden/kernel": mask((3, 2, 4), np.s_[1, :, 3]),
        "members/hidden/bias": mask((3, 4), (1, 3)),
        "members/out/kernel": mask((3, 4, 1), (1, 3)),
    }
    assert_changes(state, apply(ReDo(step_count="reset"), agent, state, fresh)[0], expected, True)
    changed = changes(state, apply(ReDo(targets="reset"), agent, state, fresh)[0])
    assert all((changed[f"net/target/{name}"] == x).all() for name, x in expected.items())


def test_redo_on_channels_of_the_selected_convolution_only():
    agent = Regressor(network=networks.Convolutional)
    state = edited(random_state(agent, 0), conv__bias=(slice(None), [-99, 1, 1, 1]))
    state = edited(state, more__bias=(slice(None), [50, 50, -999]))
    after, _ = apply(ReDo(layers=("net/more",)), agent, state, random_state(agent, 1))
    expected = {
        "more/kernel": mask((2, 2, 4, 3), np.s_[..., 2]),
        "more/bias": mask(3, 2),
        "out/kernel": mask((12, 1), np.s_[2::3]),
    }
    assert_changes(state, after, expected)


def test_l2_init_adds_its_gradient_to_the_selected_weights_alone():
    agent, regularizer = Regressor(), L2Init(strength=0.3, layers=("net/hidden",))
    first, state = random_state(agent, 0), random_state(agent, 1)
    memories = {"l2": regularizer.init(first, regularizer.context(agent, first, KEY, BATCH))}
    state = {"net": state["net"].replace(gradients=state["net"].params)}

    def update(regularizers):
        def plain(state):
            return agent.update(state, BATCH, KEY, 0)

        after, metrics = jax.jit(lambda: regularized(plain, agent, state, regularizers, memories))()
        return to_named(after["net"].gradients), metrics["net_loss"]

    (penalized, loss), (free, free_loss) = update({"l2": regularizer}), update({})
    assert loss == pytest.approx(free_loss)
    for name, now in to_named(state["net"].params).items():
        pull = 2 * 0.3 * (now - to_named(first["net"].params)[name]) * name.startswith("hidden")
        np.testing.assert_allclose(penalized[name] - free[name], pull, atol=1e-5)


def test_continual_backprop_replaces_the_least_useful_mature_unit_once_one_is_owed():
    agent, regularizer = Regressor(), ContinualBackprop(rate=0.125, maturity=1.0, decay=0.5)
    state = edited(random_state(agent, 0), hidden__bias=(slice(None), 3))
    state = edited(state, out__kernel=(np.s_[:, 0], [1, 0.1, 0.01, 1]))
    context = regularizer.context(agent, state, KEY, BATCH)
    step = jax.jit(lambda state, memory: regularizer.after_update(state, memory, context))
    ((path, ledger),) = regularizer.init(state, context).items()
    memory = {path: ledger._replace(age=np.int32([5, 5, -9, 5]))}  # the least useful is too young
    for _ in range(2):
        unchanged, memory = step(state, memory)
        assert changes(state, unchanged) == {}
    after, memory = step(state, memory)

    params = state["net"].params
    hidden = (BATCH.observations @ params["hidden"]["kernel"] + params["hidden"]["bias"]).clip(0)
    utility = (1 - 0.5**3) * hidden.mean(0) * [1, 0, 0.01, 1]
    np.testing.assert_allclose(memory[path].utility, utility, rtol=1e-5)
    assert memory[path].age.tolist() == [8, 0, -6, 8]
    assert (memory[path].owed, memory[path].replaced) == (3 * 3 * 0.125 - 1, 1)
    new = after["net"].params
    assert new["out"]["bias"] == pytest.approx(params["out"]["bias"] + 0.1 * hidden[:, 1].mean())
    assert new["hidden"]["bias"][1] == new["out"]["kernel"][1] == 0
    unit = {"hidden/kernel": mask((2, 4), np.s_[:, 1]), "hidden/bias": mask(4, 1)}
    after = edited(after, out__bias=(0, params["out"]["bias"][0]))
    assert_changes(state, after, unit | {"out/kernel": mask((4, 1), 1)})


@pytest.mark.parametrize("network", [networks.Deep, networks.Ensemble, networks.Convolutional])
def test_continual_backprop_replaces_at_its_rate_in_any_network(network):
    agent, regularizer = Regressor(network=network), ContinualBackprop(rate=0.5, maturity=0.0)
    state = random_state(agent, 0)
    context = regularizer.context(agent, state, KEY, BATCH)
    after, memory = jax.jit(
        lambda: regularizer.after_update(state, regularizer.init(state, context), context)
    )()
    for path, ledger in memory.items():
        replaced = (ledger.age == 0).sum(-1)
        assert (replaced == ledger.age.shape[-1] // 2).all()
        bias = to_named(after)[path.replace("net", "net/params").replace("kernel", "bias")]
        assert ((bias == 0) == (ledger.age == 0)).all()
