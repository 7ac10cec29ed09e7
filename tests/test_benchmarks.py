"""The benchmark itself is no test, but the count that its shares of the peak rest on is checked."""

import math
import re

import numpy as np

from benchmarks.work import Work
from jaxrl import Spec
from jaxrl.agents import SAC
from jaxrl.training import host_stepper
from jaxrl.training.learner import Recipe
from jaxrl.training.stack import Stack


def test_counted_operations_are_those_of_the_traced_update():
    work = Work(hidden_dims=(32, 16), batch_size=8)
    recipe = Recipe(Spec.create(17, -np.ones(6), np.ones(6)), work.batch_size, 1, 1, "float32")
    learners = Stack(SAC(hidden_dims=work.hidden_dims), recipe, 1, 10).learners
    text = host_stepper.learn.lower(learners, step=1, inserted=1, recipe=recipe).as_text()
    traced = 0
    for line in text.splitlines():
        if "stablehlo.dot_general" in line:
            sizes = [math.prod(map(int, x.split("x"))) for x in re.findall(r"<([\dx]+)xf32>", line)]
            traced += 2 * math.isqrt(math.prod(sizes))  # (m k) (k n) (m n) = (m k n)²
    # JAX also differentiates both critics by the observations, which nothing needs.
    assert traced == work.flops_per_step() + 2 * (2 * 8 * 17 * 32)
