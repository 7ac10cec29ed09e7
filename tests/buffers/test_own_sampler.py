"""Samplers that a config names."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from examples.custom_sampler import Recent
from jaxrl import UserError
from jaxrl.buffers import Available, Draw, Sampler
from jaxrl.config import load_config
from jaxrl.launch.experiment import Experiment
from tests import toys
from tests.support import ROOT, TINY, assert_same_outcome, saved_arrays, train, transitions


class OfAge(Sampler):
    age: int = 0

    def draw(self, memory, key, size, available, update):
        return Draw(buffer=available.rows_by_age(jnp.full(size, self.age)))


class Stamped(Sampler):
    """Its memory is one bare array, which does not begin as zeros, and it gives weights."""

    def init(self, capacity):
        return jnp.full(capacity, -jnp.inf)

    def inserted(self, memory, index):
        return memory.at[index].set(jnp.maximum(memory.max(), 0) + 0.01)

    def draw(self, memory, key, size, available, update):
        rows = jax.random.categorical(key, memory[None], shape=(size,))
        return Draw(buffer=rows, weights=jnp.full(size, 0.5))


class Surprised(Sampler):
    """Its memory is nested, and it takes feedback without giving weights."""

    def init(self, capacity):
        return {"errors": [jnp.ones(capacity)], "updates": 0}

    def draw(self, memory, key, size, available, update):
        rows = jax.random.randint(key, (2, size), 0, available.buffer)
        errors = memory["errors"][0][rows]
        return Draw(buffer=jnp.where(errors[0] > errors[1], rows[0], rows[1]))

    def feedback(self, memory, draw, td_errors):
        errors = memory["errors"][0].at[draw.buffer].min(td_errors)
        return {"errors": [errors], "updates": memory["updates"] + 1}


class HalfAndHalf(Sampler):
    def draw(self, memory, key, size, available, update):
        keys = jax.random.split(key)
        return Draw(
            buffer=jax.random.randint(keys[0], (size,), 0, available.buffer),
            dataset=jax.random.randint(keys[1], (size,), 0, available.dataset),
            from_dataset=jnp.arange(size) % 2 == 0,
        )


class Faulty(Sampler):
    fault: str = ""

    def init(self, capacity):
        return jax.random.key(0) if self.fault == "key" else 0

    def inserted(self, memory, index):
        return index if self.fault == "memory" else memory

    def draw(self, memory, key, size, available, update):
        rows = jnp.zeros(size, int)
        return {"bare": rows, "short": Draw(rows[1:]), "float": Draw(rows / 2)}.get(
            self.fault, Draw(rows)
        )


class PaysTime(toys.Clock):
    """Each reward is the number of its step."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.time), *rest


@pytest.mark.parametrize("inserted", [6, 10, 11, 27])
def test_the_example_draws_the_newest_of_its_candidates(inserted):
    filled, size = min(inserted, 10), 100_000
    born = np.zeros(10, int)
    born[np.arange(inserted) % 10] = np.arange(inserted)
    available = Available(buffer=filled, inserted=inserted)
    rows = Recent(candidates=3).draw(None, jax.random.key(0), size, available, 0).buffer
    at_least = (1 - np.arange(filled + 1) / filled) ** 3
    shares = np.bincount(inserted - 1 - born[rows], minlength=filled) / size
    np.testing.assert_allclose(shares, -np.diff(at_least), atol=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"num_envs": 2, "updates_per_step": 2}])
def test_updates_get_the_rows_that_were_drawn_before_and_after_the_ring_wraps(folder, changes):
    age = 3 * changes.get("num_envs", 1)  # three steps ago
    sampler = {"kind": OfAge, "age": age}
    endless = {"env_name": f"{__name__}:PaysTime", "eval_interval": 0}
    results = train(folder, sampler=sampler, **endless, **changes)
    steps, rewards = results.curves("r")
    assert steps[-1] > TINY["replay_buffer_size"]
    np.testing.assert_array_equal(rewards[0], steps - 3)


@pytest.mark.slow
def test_the_example_resumes_exactly(tmp_path):
    config = ROOT / "examples/custom_sampler.py"
    jaxrl.train(config, save_dir=tmp_path / "straight", **TINY)
    for steps in (120, 251, 300):
        jaxrl.train(config, save_dir=tmp_path / "resumed", **TINY | {"max_steps": steps})
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")
    assert len(config.read_text().splitlines()) < 25


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [Stamped, Surprised])
def test_any_memory_resumes_exactly_while_the_buffer_grows(tmp_path, sampler):
    changes = {"sampler": sampler, "replay_buffer_size": 280, "updates_per_step": 2}
    results = train(tmp_path / "straight", diagnostics_interval=300, **changes)
    for steps in (0, 130, 300):
        train(tmp_path / "resumed", max_steps=steps, diagnostics_interval=300, **changes)
    assert_same_outcome(tmp_path / "straight", tmp_path / "resumed")
    assert not {"td_errors", "diagnostics_error"} & results.runs[0].rows[-1].keys()
    saved = saved_arrays(tmp_path / "resumed", 0)
    if sampler is Stamped:
        assert saved["priorities"].argmax() == 299 % 280
        assert saved["priorities"].max() == pytest.approx(3, abs=1e-3)
    else:
        assert saved["priorities/updates"] == 2 * (300 - 19)
        assert 0 < saved["priorities/errors/0"].min() < 1 == saved["priorities/errors/0"].max()


@pytest.mark.slow
def test_a_sampler_may_draw_from_the_prefill(folder, dataset):
    # The dataset's mean reward is 4.5.
    changes = {"batch_size": 2000, "max_steps": 50}
    results = train(folder, sampler=HalfAndHalf, prefill=dataset, **changes)
    own = transitions(folder, 0)["rewards"].mean()
    assert results.runs[0].series("r")[50] == pytest.approx((4.5 + own) / 2, abs=0.2)


def test_a_folder_keeps_its_sampler_and_its_options(folder):
    train(folder, sampler=Recent, max_steps=0)
    train(folder, sampler=Recent, max_steps=0, **{"sampler.candidates": "2"})
    with pytest.raises(UserError, match=r"sampler\.candidates is 3 here but 2 there"):
        train(folder, sampler={"kind": Recent, "candidates": 3})
    with pytest.raises(UserError, match="sampler is None here"):
        train(folder)
    config = json.loads((folder / "config.json").read_text())
    assert "examples.custom_sampler" in config["own_code"][0]["digests"]
    del config["settings"]["sampler"]["candidates"]  # as if the option had been added since
    (folder / "config.json").write_text(json.dumps(config))
    assert train(folder, sampler=Recent, max_steps=1).runs[0].step == 1


def test_identities_have_a_sampler_only_if_one_is_named_and_never_callbacks():
    def identity(**changes):
        return Experiment.create(load_config(TINY, changes)).identity()

    assert "sampler" not in identity()
    assert identity(callbacks="examples.custom_callback:StopAtReturn") == identity()
    kind = "examples.custom_sampler:Recent"
    assert identity(sampler=Recent) == identity() | {"sampler": {"kind": kind}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sampler": "recent"}, "must be a subclass of jaxrl.buffers.Sampler, its name"),
        ({"sampler": "tests.toys:Drift"}, "must be a subclass of jaxrl.buffers.Sampler"),
        ({"sampler": "examples.custom_sampler:Recnt"}, "Did you mean 'Recent'"),
        ({"sampler": {"kind": Recent, "candidate": 2}}, "Did you mean 'candidates'"),
        ({"sampler": {"kind": Recent, "candidates": 0}}, "must be 1 or more"),
        ({"sampler": Recent, "prioritized": True}, "either prioritized or sampler"),
        ({"sampler": Recent, "prefill": True}, "--prefill would have no effect"),
        ({"sampler": HalfAndHalf}, "Without --prefill, available.dataset is None"),
        ({"sampler": Sampler}, "must define draw"),
        ({"sampler": {"kind": Faulty, "fault": "bare"}}, "must return a jaxrl.buffers.Draw"),
        ({"sampler": {"kind": Faulty, "fault": "short"}}, r"size of 8 it is int32\[7\]"),
        ({"sampler": {"kind": Faulty, "fault": "float"}}, "type integer"),
        ({"sampler": {"kind": Faulty, "fault": "memory"}}, "inserted must return a memory"),
        ({"sampler": {"kind": Faulty, "fault": "key"}}, "cannot hold a random key"),
        ({"sampler": Stamped, "algo": "tests.training.test_learner:Spy"}, "gives no TD errors"),
    ],
)
def test_mistakes_are_refused_before_there_is_a_folder(folder, dataset, changes, message):
    if "prefill" in changes:
        changes = changes | {"prefill": dataset}
    with pytest.raises(UserError, match=message):
        train(folder, **changes)
    assert not folder.exists()
