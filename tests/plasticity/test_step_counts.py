"""Recycling a unit leaves every weight with steps of the size that the authors' Adam takes."""

import jax
import numpy as np
import pytest

from jaxrl.config import load_config
from jaxrl.launch.kept_defaults import with_kept_defaults
from jaxrl.plasticity import ContinualBackprop, OptimizerReset, ReDo, weights_of
from jaxrl.plasticity.base import regularized
from jaxrl.plasticity.plans import Plan
from jaxrl.plasticity.weights import by_path
from jaxrl.training.named_arrays import from_named, to_named
from tests.plasticity import networks
from tests.plasticity.networks import Regressor, edited, random_batch, random_state

KEY, BATCH, WARM = jax.random.key(0), random_batch(), 5000


def warm_state(agent):
    """Returns a state whose Adam has taken `WARM` steps, and that keeps its gradients."""
    state = random_state(agent, 0)
    arrays = {k: np.abs(x) if "/nu/" in k else x for k, x in to_named(state).items()}
    arrays |= {k: np.full_like(x, WARM) for k, x in arrays.items() if k.endswith("count")}
    net = from_named(state, arrays)["net"]
    return {"net": net.replace(gradients=net.params)}


def test_redo_does_not_slow_the_weights_that_it_leaves_alone():
    agent, redo = Regressor(), ReDo()
    state = edited(warm_state(agent), hidden__bias=(slice(None), [3, 3, -50, 3]))
    recycled, metrics = redo.apply(state, state, redo.context(agent, state, KEY, BATCH))
    assert metrics["recycled"] == 1
    update = jax.jit(lambda state: weights_of(agent.update(state, BATCH, KEY, 0)[0]))
    ours, plain = (update(x)["net/hidden/bias"][:2] for x in (recycled, state))
    np.testing.assert_allclose(ours, plain, rtol=1e-6)


class AdamByWeight:
    """Adam in float64, with a step count for each weight."""

    def __init__(self, state):
        adam = state["net"].opt_state[0]
        self.mean, self.square = (
            {k: np.array(x, float) for k, x in by_path("net", moment).items()}
            for moment in (adam.mu, adam.nu)
        )
        self.count = {path: np.full(x.shape, WARM) for path, x in self.mean.items()}

    def step(self, path, gradient):
        self.count[path] += 1
        self.mean[path] = 0.9 * self.mean[path] + 0.1 * gradient
        self.square[path] = 0.999 * self.square[path] + 0.001 * gradient**2
        mean = self.mean[path] / (1 - 0.9 ** self.count[path])
        return -0.1 * mean / (np.sqrt(self.square[path] / (1 - 0.999 ** self.count[path])) + 1e-8)

    def forget(self, path, entries):
        for arrays in (self.mean, self.square, self.count):
            arrays[path][entries] = 0


def entries_in_deep(first, second):
    """The weights of `networks.Deep` that belong to these units of its two hidden layers."""
    yield from ((x, first) for x in ("first/bias", "norm/scale", "norm/bias"))
    yield "first/kernel", np.s_[:, first]
    yield "second/kernel", np.r_[False, False, first]
    yield "second/kernel", np.s_[:, second]
    yield from (("second/bias", second), ("out/kernel", second))


def entries_in_ensemble(units):
    yield "members/hidden/kernel", np.repeat(units[:, None], 2, 1)
    yield from (("members/hidden/bias", units), ("members/out/kernel", units))


@pytest.mark.parametrize(
    ("network", "entries"),
    [(networks.Deep, entries_in_deep), (networks.Ensemble, entries_in_ensemble)],
)
def test_continual_backprop_counts_each_weights_steps_from_its_replacement(network, entries):
    agent, regularizer = Regressor(network=network), ContinualBackprop(rate=0.1, maturity=3.0)
    state = warm_state(agent)
    context, oracle = regularizer.context(agent, state, KEY, BATCH), AdamByWeight(state)
    memory = regularizer.init(state, context)
    replace = jax.jit(lambda state, memory: regularizer.after_update(state, memory, context))

    @jax.jit
    def update(state, memory):
        def plain(state):
            return agent.update(state, BATCH, KEY, 0)

        return regularized(plain, agent, state, {"it": regularizer}, {"it": memory})[0]

    for number in range(40):
        if number == 20:
            reset, blank = OptimizerReset(), jax.tree.map(np.zeros_like, state)
            state, _ = reset.apply(state, blank, reset.context(agent, state, KEY, BATCH))
            for path in oracle.count:
                oracle.forget(path, ...)
        if number % 3:  # a delayed actor skips updates, in which its units still age
            before, state = weights_of(state), update(state, memory)
            for path, gradient in weights_of(state, "gradients").items():
                expected = oracle.step(path, np.array(gradient, float))
                step = np.subtract(weights_of(state)[path], before[path])
                np.testing.assert_allclose(step, expected, 1e-3, 1e-5, err_msg=f"{number} {path}")
        state, memory = replace(state, memory)
        for path, index in entries(*(np.array(ledger.age) == 0 for ledger in memory.values())):
            oracle.forget(f"net/{path}", index)
    assert all(ledger.replaced >= 5 for ledger in memory.values())


@pytest.mark.parametrize(("optimizer", "step_count"), [("adam", "keep"), ("lion", "reset")])
def test_without_counts_of_their_own_the_memory_has_the_released_arrays(optimizer, step_count):
    agent, regularizer = Regressor(optimizer=optimizer), ContinualBackprop(step_count=step_count)
    state = random_state(agent, 0)
    memory = regularizer.init(state, regularizer.context(agent, state, KEY, BATCH))
    names = ("utility", "age", "owed", "replaced", "initial_scale")
    assert to_named(memory).keys() == {f"net/hidden/kernel/{name}" for name in names}
    assert regularizer.births_of_weights(memory) == {}


def test_a_released_folder_keeps_its_step_counts():
    config = load_config(None, {"interventions": {"redo": {}, "continual_backprop": {}}})
    recorded = {
        "redo": {"kind": "redo", "step_count": "reset"},
        "continual_backprop": {"kind": "continual_backprop"},
    }
    stored = {"algo": "sac", "hyperparameters": {}, "settings": {"interventions": recorded}}
    for folders, expected in (([stored], ["reset", "keep"]), ([], ["keep", "reset"])):
        plan = Plan.create(with_kept_defaults(config, folders)[0].settings)
        assert [plan.by_name[name].step_count for name in recorded] == expected
