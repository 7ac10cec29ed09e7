"""The benchmark itself is no test, but the count that its shares of the peak rest on is checked."""

import dataclasses
import importlib
import math
import re
import subprocess
import sys

import jax
import numpy as np
import pytest

from benchmarks.cases import CASES, GPU_CASES
from benchmarks.work import OfflineWork, Work
from jaxrl import Spec
from jaxrl.agents import make_agent
from jaxrl.config import load_config
from jaxrl.envs.mujoco_setup import prepare_mujoco
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import host as host_stepper
from jaxrl.types.frames import Frames
from jaxrl.types.observations import ObservationPart
from tests.support import ROOT


def traced_operations(work, algo, **changes):
    regime = Regime(Spec.create(17, -np.ones(6), np.ones(6)), work.batch_size, 1, 1, "float32")
    agent = make_agent(algo, {"hidden_dims": work.hidden_dims, **changes})
    learners = Stack(agent, regime, 1, 10).learners
    text = host_stepper.trace(learners, regime, None, overlap=True).lower().as_text()
    traced = 0
    for line in text.splitlines():
        if "stablehlo.dot_general" in line:
            sizes = [math.prod(map(int, x.split("x"))) for x in re.findall(r"<([\dx]+)xf32>", line)]
            traced += 2 * math.isqrt(math.prod(sizes))  # (m k) (k n) (m n) = (m k n)²
    return traced


def test_counted_operations_are_those_of_the_traced_update():
    work = Work(hidden_dims=(32, 16), batch_size=8)
    # JAX also differentiates both critics by the observations, which nothing needs.
    assert traced_operations(work, "sac") == work.flops_per_step() + 2 * (2 * 8 * 17 * 32)


def test_cql_is_not_credited_with_more_than_it_does():
    work = OfflineWork(hidden_dims=(256, 256), batch_size=8, algo="cql")
    assert work.flops_per_step() == pytest.approx(0.95 * traced_operations(work, "cql"), rel=0.05)


@pytest.mark.parametrize("algo", ["xqc", "simba_v2"])
def test_the_recipes_are_counted_at_their_packaged_sizes(algo):
    work, config = CASES[algo].work, load_config(f"{algo}_default", {})
    settings = config.settings
    assert work.batch_size == settings.batch_size
    assert work.updates_per_step == settings.updates_per_step
    assert work.hidden_dims == config.hyperparameters["hidden_dims"]
    assert work.critic_dims == config.hyperparameters["critic_network"]["hidden_dims"]


def test_simba_v2_is_counted_as_it_is_traced():
    work = dataclasses.replace(CASES["simba_v2"].work, batch_size=8, updates_per_step=1)
    assert work.flops_per_step() == pytest.approx(traced_operations(work, "simba_v2"), rel=0.005)


def test_xqc_is_counted_as_it_is_traced():
    work = dataclasses.replace(CASES["xqc"].work, batch_size=8, updates_per_step=1)
    # A trace holds both branches: the actor's step, and the update of its statistics alone.
    due, both = (traced_operations(work, "xqc", policy_delay=n) for n in (1, 3))
    actor, critic = 17 * 256 + 3 * 256**2 + 256 * 12, 23 * 512 + 3 * 512**2 + 512 * 101
    assert both - due == pytest.approx(2 * 8 * actor, rel=0.02)
    skipped = due - 2 * 8 * (2 * actor + 4 * critic)
    assert work.flops_per_step() == pytest.approx((due + 2 * skipped) / 3, rel=0.04)


@pytest.fixture
def pixel_baseline():
    """The module. Imported before MuJoCo is set up, it would turn off later tests' rendering."""
    prepare_mujoco()
    with jax.numpy_rank_promotion("allow"):
        yield importlib.import_module("benchmarks.pixel_baseline")


def test_the_pixel_baseline_has_drqs_weights_and_does_the_counted_work(pixel_baseline):
    work, config = GPU_CASES["full_pixels"].work, load_config("drq_default", {})
    settings, agent = config.settings, make_agent("drq", config.hyperparameters)
    assert (work.batch_size, work.SIZE, work.STACK) == (
        settings.batch_size,
        settings.image_size,
        settings.frame_stack,
    )
    assert settings.action_repeat == pixel_baseline.REPEAT
    spec = Spec.create((ObservationPart((), (work.SIZE, work.SIZE, 1)),), -np.ones(6), 1)
    spec = dataclasses.replace(spec, frames=Frames(work.STACK, (0,)))
    ours = jax.eval_shape(lambda: agent.init(jax.random.key(0), spec))
    theirs = jax.eval_shape(
        jax.vmap(lambda x: pixel_baseline.init(x, 6, work.hidden_dims)), np.zeros(1, int)
    )
    weights = sum(
        x.size
        for x in jax.tree.leaves([theirs[name] for name in ("actor", "critics", "log_alpha")])
    )
    assert weights == sum(x.size for x in jax.tree.leaves([net.params for net in ours.values()]))

    batch = jax.tree.map(lambda x: x[None], spec.blank_batch(work.batch_size))
    lowered = pixel_baseline.update_all.lower(theirs, [*batch[:3], batch.next_observations])
    # XLA leaves out the products with padding, and counts all other arithmetic too.
    assert lowered.cost_analysis()["flops"] == pytest.approx(0.93 * work.flops_per_step(), rel=0.03)


def test_a_missing_checkout_is_explained_before_any_race(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "default", "xqc", "--checkouts", str(tmp_path)]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert f"git clone https://github.com/danielpalenicek/xqc {tmp_path / 'xqc'}" in ended.stderr
