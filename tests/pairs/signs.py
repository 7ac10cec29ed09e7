"""For each feature of a config, a check that it took effect in a finished run."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import jaxrl
from jaxrl.networks import precision
from jaxrl.storage.tensors import under_prefix
from jaxrl.training.steppers import host
from tests import support
from tests.pairs import toys
from tests.pairs.features import LAST_STEP, SWITCH_STEP

SIGNS = {}
# These features leave nothing in a folder that tells of them, so their calls are counted.
_SPIED_ON = {
    "overlap": (host, "learn_ahead"),
    "background_eval": (ThreadPoolExecutor, "submit"),
    "bfloat16": (precision, "_matmul"),
}


class Trained:
    """Trains a config straight through, and holds what seed 0 has left."""

    def __init__(self, names, config, folder):
        self.names, self.config, self.folder = names, config, folder
        self.called = set()
        with contextlib.ExitStack() as spies:
            for name in _SPIED_ON.keys() & names:
                spies.enter_context(self._spy(name))
            self.results = jaxrl.train(config, save_dir=folder, workers=0, tqdm=False)
        assert [run.failure for run in self.results.runs.values()] == [None, None]
        self.series = self.results.runs[0].series
        self.arrays = support.saved_arrays(folder, 0)
        self.batch = under_prefix("memories/witness", self.arrays)  # of the last update
        self.saved = jaxrl.load_run(folder, 0)

    def _spy(self, name):
        original = getattr(*_SPIED_ON[name])

        def spy(*arguments, **options):
            self.called.add(name)
            return original(*arguments, **options)

        return mock.patch.object(*_SPIED_ON[name], spy)

    def drawn_among(self, observations, actions):
        """Returns whether each row of the last batch is each of these, `(batch_size, rows)`."""
        drawn, rows = self.batch["actions"], actions
        if "pixels" in self.names:  # a discrete action would not tell rows apart
            drawn, rows = self.batch["observations"][..., -1], observations
        drawn, rows = drawn.reshape(len(drawn), 1, -1), rows.reshape(1, len(rows), -1)
        return np.isclose(drawn, rows, rtol=0, atol=1e-6).all(-1)

    def drawn_from_replay(self):
        observations, actions = self.saved.replay[:2]
        return self.drawn_among(observations[:, -1], actions)

    def drawn_from_dataset(self):
        with np.load(self.config.get("prefill") or self.config["dataset"]) as columns:
            return self.drawn_among(columns["observations"], columns["actions"])


def check(run):
    assert run.saved.step == LAST_STEP
    assert all(np.isfinite(x).all() for x in under_prefix("state", run.arrays).values())
    assert run.series("critic_loss")[LAST_STEP] > 0
    assert run.series("return")[SWITCH_STEP] == -7
    own_share = 0.5 if "prefill" in run.names else 1
    assert run.drawn_from_replay().any(1).mean() == own_share
    for name in sorted(SIGNS.keys() & run.names):
        SIGNS[name](run)


def sign(function):
    SIGNS[function.__name__] = function
    return function


@sign
def pixels(run):
    stacks = run.saved.replay.observations[..., 0].transpose(0, 2, 3, 1)
    for drawn, place in zip(*np.nonzero(run.drawn_from_replay()), strict=True):
        np.testing.assert_array_equal(run.batch["observations"][drawn], stacks[place])


@sign
def jax_env(run):
    if "offline" not in run.names:  # where it only scores, which `check` has seen
        assert "env/index" in run.arrays


@sign
def offline(run):
    assert run.drawn_from_dataset().any(1).all()
    assert not run.series("buffer_size")


@sign
def sequence(run):
    for length in (7, 9):
        scores = run.series(f"tasks/length={length}/return")
        assert scores == {SWITCH_STEP: -length, LAST_STEP: -length}
    assert (run.series("train_return")[50], run.series("train_return")[110]) == (-7, -9)
    assert len(run.saved.replay.rewards) == LAST_STEP - SWITCH_STEP


@sign
def schedule(run):
    restarts = [0, *run.series("reset"), *([SWITCH_STEP] if "sequence" in run.names else [])]
    for step in range(10, LAST_STEP + 1, 10):
        count = step - max(x for x in restarts if x < step)
        assert run.series("critic_lr")[step] == pytest.approx(1e-3 * (1 - count / 200))


@sign
def resets(run):
    acted = run.series("interventions")
    assert [step for step in acted if "reset" in acted[step]] == [40, 80, 120]
    counts = [x for name, x in run.arrays.items() if name.startswith("state/critic/opt_state")]
    # Adam has counted since step 80, or in a new head since step 100.
    since = (20, 40) if "injection" in run.names else 40
    assert any(np.isin(since, x).any() for x in counts if x.dtype.kind == "i")


@sign
def trigger(run):
    assert list(run.series("shrink_perturb/reading")) == [35, 70]
    acted = run.series("interventions")
    assert [step for step in acted if "shrink_perturb" in acted[step]] == [70]


@sign
def normalize_and_project(run):
    norms = under_prefix("memories/normalize_and_project", run.arrays)
    kernels = [path for path in norms if path.endswith("/kernel")]
    assert any(path.startswith("critic/") for path in kernels)
    for path in kernels:
        found, held = np.linalg.norm(run.saved.weights[path]), np.linalg.norm(norms[path])
        assert found == pytest.approx(held, rel=1e-5), path


@sign
def injection(run):
    # There is room for one head, and a reset makes room again.
    assert run.series("injection/injected") == {50: 1, 100: int("resets" in run.names)}
    frozen = under_prefix("state/critic/params/frozen_heads/old_0", run.arrays)
    kernels = [x for path, x in frozen.items() if path.endswith("kernel")]
    assert {bool(x.any()) for x in kernels} == {True}


@sign
def observation_normalizer(run):
    assert under_prefix("normalizers/observations", run.arrays)
    assert np.abs(run.batch["observations"]).max() < toys.FAR / 4


@sign
def reward_normalizer(run):
    divisor = run.series("reward_divisor")[LAST_STEP]
    assert divisor > 1.2
    sums = [-1, -1.99, -2.9701] if "n_step" in run.names else [-1]
    # With overlap, the last batch was scaled by the statistics of the step before.
    assert np.isclose(run.batch["rewards"].min() * divisor, sums, rtol=0.02).any()


@sign
def n_step(run):
    # An episode ends with step 119, which cuts short the windows of all the newest rows.
    longest = 2 if "age_weights" in run.names else 3
    assert run.batch["masks"].min() == pytest.approx(0.99 ** (longest - 1))


@sign
def priorities(run):
    leaves = [x for name, x in run.arrays.items() if name.endswith("levels/0")]
    assert min(len(np.unique(x)) for x in leaves) > toys.BATCH_SIZE / 2


@sign
def age_weights(run):
    drawn = run.drawn_from_replay()
    assert drawn[drawn.any(1), -5:].any(1).all()


@sign
def hindsight(run):
    achieved, desired = np.split(run.batch["observations"], 2, axis=1)
    # A real goal is FAR away, which is two deviations of both goals together.
    assert (np.abs(achieved - desired).max(1) < 1).mean() >= 0.5


@sign
def prefill(run):
    assert run.drawn_from_dataset().any(1).mean() == 0.5


@sign
def callbacks(run):
    ends = [(x.step, x.stopped_by) for x in run.results.runs.values()]
    assert ends == [(LAST_STEP, None), (110, "stop")]


@sign
def overlap(run):
    # An environment in JAX has no simulators for updates to run beside.
    assert ("overlap" in run.called) == ("jax_env" not in run.names)


@sign
def background_eval(run):
    assert "background_eval" in run.called


@sign
def bfloat16(run):
    assert "bfloat16" in run.called
