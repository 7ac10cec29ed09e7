"""Relabelled batches, against every transition that relabelling by hand can give."""

import collections

import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl import Batch, Spec
from jaxrl.agents import SAC
from jaxrl.buffers import Draw
from jaxrl.buffers.hindsight import Hindsight
from jaxrl.buffers.stores import Ring
from jaxrl.envs.goals import GoalColumns, Goals, Sparse
from jaxrl.training.learner import Learner
from jaxrl.training.regime import Regime
from jaxrl.training.sampling import batch_of

SPEC = Spec.create(3, [-1], [1])  # an observation is (achieved, desired, the transition's number)
CAPACITY, LIMIT, RADIUS, SHARE, DISCOUNT, REPEATS = 31, 6, 1.5, 0.75, 0.5, 2000
read = jax.jit(batch_of, static_argnames="regime")


def walk(rng, steps, ends_at_goal):
    """One environment's steps on a line. Episodes end at the limit, by a fall, or at the goal."""
    while True:
        place, goal = 0, rng.choice([-3.25, 3.25])
        for time in range(1, LIMIT + 1):
            before, place = place, place + rng.choice([-2, -1, 1, 2])
            reached = abs(place - goal) <= RADIUS
            fell = not reached and rng.random() < 0.1
            done = fell or (reached and ends_at_goal) or time == LIMIT
            yield {"before": before, "place": place, "goal": goal, "fell": fell, "done": done}
            if not (steps := steps - 1):
                return
            if done:
                break


def transition(steps, goal, n_step, ends_at_goal):
    """What the first of an episode's remaining `steps` would have been, with this goal."""
    total, weight = 0, 1
    for last in steps[:n_step]:
        reached = abs(last["place"] - goal) <= RADIUS
        total, weight = total + weight * (reached - 1.0), weight * DISCOUNT
        if terminated := last["fell"] or (reached and ends_at_goal):
            break
    mask, first = (not terminated) * weight / DISCOUNT, steps[0]
    seen = (first["before"], goal, first["number"]), (last["place"], goal, last["number"])
    return (*seen[0], 0, total, mask, float(terminated or last["done"]), *seen[1])


@pytest.mark.parametrize(
    ("strategy", "ends_at_goal", "envs", "n_step", "count"),
    [
        ("future", False, 1, 1, 20),
        ("future", True, 3, 1, 81),
        ("future", True, 2, 3, 80),
        ("final", False, 2, 1, 80),
        ("future", True, 0, 2, 31),  # a dataset
    ],
)
def test_each_row_becomes_what_it_would_have_been(strategy, ends_at_goal, envs, n_step, count):
    rng, stride = np.random.default_rng(0), envs or 1
    walks = [walk(rng, count // stride, ends_at_goal) for _ in range(stride)]
    history = [next(walks[number % stride]) | {"number": number} for number in range(count)]
    flat = np.float32([transition([x], x["goal"], 1, ends_at_goal) for x in history])
    stored = Batch(flat[:, :3], flat[:, 3:4], *flat[:, 4:7].T, flat[:, 7:])
    buffer = Ring().init(SPEC, CAPACITY)
    for first in range(0, count, stride):
        buffer = Ring().insert(buffer, Batch(*(x[first : first + stride] for x in stored)), first)

    goals = Goals(GoalColumns(0, 1, (1,)), Sparse(2, RADIUS, 0, -1, ends_at_goal), LIMIT)
    how = {"n_step": n_step, "hindsight": Hindsight(goals, strategy, SHARE)}
    regime = Regime(SPEC, 8, 1, 1, "float32", num_envs=envs or 4, **how)
    numbers = np.arange(max(count - CAPACITY, 0), count)
    rows = np.repeat(numbers % CAPACITY, REPEATS)
    draw, dataset = (Draw(rows), None) if envs else (Draw(dataset=rows), stored)
    run = Learner(SAC(discount=DISCOUNT), 0, {}, {}, {}, buffer=buffer)
    batch = read(run, draw, count // stride, regime, dataset, jax.random.key(0))
    found = collections.Counter(map(tuple, np.column_stack(batch).tolist()))

    expected = collections.Counter()
    for number in numbers:
        own = history[number::stride]
        rest = own[: next((i + 1 for i, x in enumerate(own) if x["done"]), None)]
        expected[transition(rest, rest[0]["goal"], n_step, ends_at_goal)] += REPEATS * (1 - SHARE)
        sources = rest if strategy == "future" else rest[-1:]
        for source in sources:
            relabelled = transition(rest, source["place"], n_step, ends_at_goal)
            expected[relabelled] += REPEATS * SHARE / len(sources)
    assert found.keys() == expected.keys()
    counts = [found[x] for x in expected], list(expected.values())
    assert stats.chisquare(*counts, ddof=len(numbers) - 1).pvalue > 1e-4
    assert any(x["fell"] for x in history[-CAPACITY:])
