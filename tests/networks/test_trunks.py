import jax
import numpy as np
import optax
import pytest

from jaxrl import UserError
from jaxrl.networks import Critic, Net, Trunk, descend
from jaxrl.networks.normalization import BatchRenorm, RunningNorm
from jaxrl.networks.optimizers import make_optimizer, optimizer_names
from jaxrl.training.named_arrays import to_named

X = np.random.default_rng(0).normal(1, 2, (40, 3)).astype(np.float32)


def critic(choice, hidden_dims=(4, 4)):
    module = Critic(Trunk.create(choice, hidden_dims))
    net = jax.jit(lambda: Net.create(module, optax.sgd(0), jax.random.key(0), X[0]))()
    rng = np.random.default_rng(1)
    return net.replace(
        params=jax.tree.map(lambda x: np.float32(rng.normal(size=x.shape)), net.params)
    )


def layers(net):
    weights = to_named(net.params["trunk"] | {"value": net.params["value"]})

    def dense(name, x):
        return x @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]

    def norm(name, x):
        standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
        return standard * weights[f"{name}/scale"] + weights[f"{name}/bias"]

    return dense, norm


def assert_gives(net, features):
    expected = layers(net)[0]("value", features)[:, 0]
    np.testing.assert_allclose(jax.jit(Net.__call__)(net, X), expected, rtol=1e-3, atol=1e-3)


def test_simba():
    dense, norm = layers(net := critic("simba"))
    x = dense("embedding", X)
    for i in (0, 1):
        x = x + dense(f"projection_{i}", dense(f"hidden_{i}", norm(f"norm_{i}", x)).clip(min=0))
    assert_gives(net, norm("final_norm", x))
    assert net.params["trunk"]["hidden_0"]["kernel"].shape == (4, 16)


def test_bro():
    dense, norm = layers(net := critic("bro"))
    x = norm("embedding_norm", dense("embedding", X)).clip(min=0)
    for i in (0, 1):
        inner = norm(f"hidden_{i}_norm", dense(f"hidden_{i}", x)).clip(min=0)
        x = x + norm(f"projection_{i}_norm", dense(f"projection_{i}", inner))
    assert_gives(net, x)


def test_dropout_is_on_within_a_loss_only_and_never_repeats_a_mask():
    dense, norm = layers(net := critic({"dropout": 0.5, "norm": "layer"}, (8,)))
    assert_gives(net, norm("norm_0", dense("hidden_0", X)).clip(min=0))

    def loss(state):
        outputs = [state["a"](X), state["a"].apply_target(X), state["b"](X)]
        return 0.0, {"outputs": outputs}

    step = jax.jit(lambda state: descend(state, "a", optax.sgd(0), loss))
    state, first = step({"a": net.replace(target=net.params), "b": net})
    seen = [net(X), *first["outputs"], *step(state)[1]["outputs"][:2]]
    assert len({np.round(x, 3).tobytes() for x in seen}) == 6


@pytest.mark.parametrize("count", [0, 5])
def test_batch_renormalisation_before_and_after_its_warm_up(count):
    # The second feature's ratio is clipped, and the third's shift.
    mean, var = np.float32([0.5, 1, 40]), np.float32([3, 0.01, 4])
    params = {"scale": np.float32([1, 2, 3]), "bias": np.float32([0, 1, 0])}
    variables = {"params": params, "batch_stats": {"mean": mean, "var": var, "count": count}}
    outputs, kept = BatchRenorm(warmup=5).apply(variables, X, mutable=["batch_stats"])
    spread, running = np.sqrt(X.var(0) + 1e-3), np.sqrt(var + 1e-3)
    standard = (X - X.mean(0)) / spread
    if count:
        standard = standard * (spread / running).clip(1 / 3, 3)
        standard += ((X.mean(0) - mean) / running).clip(-5, 5)
    np.testing.assert_allclose(outputs, standard * [1, 2, 3] + [0, 1, 0], atol=1e-4)
    np.testing.assert_allclose(kept["batch_stats"]["var"], 0.99 * var + 0.01 * X.var(0), 1e-5)
    resting = BatchRenorm().apply(variables, X)
    np.testing.assert_allclose(resting, (X - mean) / running * [1, 2, 3] + [0, 1, 0], atol=1e-3)


def test_running_statistics_are_those_of_all_batches_so_far():
    variables = RunningNorm().init(jax.random.key(0), X[0])
    for batch in np.split(X, 4):
        _, variables = RunningNorm().apply(variables, batch, mutable=["batch_stats"])
    expected = (X - X.mean(0)) / X.std(0)
    np.testing.assert_allclose(RunningNorm().apply(variables, X), expected, atol=1e-4)


def test_weight_decay_makes_adamw_but_spares_scalars():
    params, gradients = {"w": X[0], "s": np.float32(2)}, {"w": X[1], "s": np.float32(1)}
    theirs = optax.adamw(0.1, weight_decay=0.3, mask={"w": True, "s": False})
    steps = [
        x.update(gradients, x.init(params), params)[0]
        for x in (make_optimizer("adam", 0.1, 0.3), theirs)
    ]
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-6), *steps)
    assert {"sgd", "rmsprop", "lion"} < set(optimizer_names())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Trunk.create("simbaa", (4,)), "Did you mean 'simba'"),
        (lambda: Trunk.create("simba", (4, 8)), "one width"),
        (lambda: Trunk.create({"dropot": 0.1}, (4,)), "Did you mean 'dropout'"),
        (lambda: Trunk.create({"dropout": 1}, (4,)), "below 1"),
        (lambda: Trunk.create("os:system", (4,)), "must be a subclass of flax.linen.Module"),
        (lambda: make_optimizer("adamm", 0.1), "Did you mean 'adam'"),
        (lambda: make_optimizer("chain", 0.1), "Unknown optimizer"),
        (lambda: make_optimizer({"kind": "sgd", "momentun": 0.9}, 0.1), "Did you mean 'momentum'"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(UserError, match=message):
        make()
