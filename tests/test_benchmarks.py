"""The benchmark itself is no test, but the count that its shares of the peak rest on is checked."""

import math
import re

import numpy as np
import pytest

from benchmarks.work import OfflineWork, Work
from jaxrl import Spec
from jaxrl.agents import make_agent
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import host as host_stepper


def traced_operations(work, algo):
    regime = Regime(Spec.create(17, -np.ones(6), np.ones(6)), work.batch_size, 1, 1, "float32")
    learners = Stack(make_agent(algo, {"hidden_dims": work.hidden_dims}), regime, 1, 10).learners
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
