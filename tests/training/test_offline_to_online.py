import shutil

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import Batch, Spec, UserError
from jaxrl.agents import TD3
from jaxrl.buffers.rows import PackedRows
from jaxrl.buffers.samplers import Pooled
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.sampling import sample
from tests.support import assert_same_outcome, bits, train, train_offline, transitions, weights


class Counting(TD3):
    def update(self, state, batch, key, step):
        state, metrics = super().update(state, batch, key, step)
        return state, metrics | {"number": step, "from_data": (batch.rewards >= 0).mean()}


ALGO = f"{__name__}:Counting"


@pytest.fixture
def source(tmp_path, dataset):
    train_offline(tmp_path / "offline", dataset, max_steps=100)
    return tmp_path / "offline"


@pytest.mark.slow
def test_each_seed_goes_on_from_its_own_networks(folder, source):
    settings = {"algo": ALGO, "init_from": source, "exploration_noise": 0}
    train(folder, max_steps=10, **settings)
    for seed in (0, 1):
        assert bits(weights(folder, seed)) == bits(weights(source, seed))
        rows = transitions(folder, seed)  # no random warm-up, and the same normalisation
        expected = jaxrl.load_policy(source, seed)(rows["observations"])
        np.testing.assert_allclose(rows["actions"], expected, atol=1e-5)
    numbers = train(folder, max_steps=50, **settings).curves("number")[1]
    assert numbers.tolist() == [[100 + 50 - 20]] * 2


@pytest.mark.slow
@pytest.mark.parametrize("env_name", ["tests.toys:Drift", "tests.jax_toys:JaxDrift"])
def test_it_resumes_exactly_once_the_origin_is_gone(tmp_path, source, dataset, env_name):
    settings = {"algo": ALGO, "init_from": source, "prefill": dataset, "env_name": env_name}
    results = train(tmp_path / "straight", log_interval=1, **settings)
    train(tmp_path / "resumed", max_steps=137, log_interval=1, **settings)
    shutil.rmtree(source)
    train(tmp_path / "resumed", log_interval=1, **settings)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")
    steps, shares = results.curves("from_data")
    assert shares.mean() == pytest.approx(np.mean(200 / (200 + steps.clip(max=250))), abs=0.03)
    for left_out in ("init_from", "prefill"):
        with pytest.raises(UserError, match=left_out):
            train(tmp_path / "resumed", **settings | {left_out: None, "algo": ALGO})


def test_the_dataset_and_the_filled_rows_are_sampled_alike():
    dataset, regime = (
        Batch(*[np.arange(3.0)] * 6),
        Regime(Spec.create(1, [-1], [1]), 8, 1, 1, "float32", sampler=Pooled()),
    )
    dataset = dataset._replace(
        **dict.fromkeys(("observations", "actions", "next_observations"), np.zeros((3, 1)))
    )
    buffer = PackedRows.pack(Batch(*[10 + np.arange(5.0)] * 6))
    run = Learner(TD3(), 0, {}, {}, {}, buffer=jax.device_put(buffer))
    drawn = sample(run, jax.random.key(0), 2, 5000, regime, jax.device_put(dataset)).rewards
    values, counts = np.unique(drawn, return_counts=True)
    assert values.tolist() == [0, 1, 2, 10, 11]
    np.testing.assert_allclose(counts, 1000, atol=100)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algo": "sac"}, r"those of td3_bc with hidden_dims \[8\]"),
        ({"hidden_dims": (4, 4)}, "do not fit this agent"),
        ({"seeds": (0, 5)}, "has no seed 5"),
        ({"env_name": "Pendulum-v1"}, "take 2 observed values"),
    ],
)
def test_an_origin_that_does_not_fit_is_refused(folder, source, changes, message):
    with pytest.raises(UserError, match=message):
        train(folder, **{"algo": "td3", "init_from": source, **changes})
    assert not folder.exists()
