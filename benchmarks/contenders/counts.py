"""Prints, as JSON, figures of a step that depend little on the machine, for both layouts."""

import contextlib
import dataclasses
import json
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import gymnasium
import jax
import numpy as np

from jaxrl.agents import SAC, Agent
from jaxrl.envs import EnvMaker
from jaxrl.envs.shared_memory import SimulatorPool
from jaxrl.training import run_axis
from jaxrl.training.fresh import stored_shapes
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import host
from jaxrl.types import Spec

REGIME = Regime(Spec.create(17, -np.ones(6), np.ones(6)), 256, 1, 1, "float32")
STEPS, FEW, MANY = 300, 4, 48
# These only name or regroup arrays, and launch nothing.
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast"}


class StubEnv(gymnasium.Env):
    """It has cheetah-run's spaces, and does nothing."""

    observation_space = gymnasium.spaces.Box(-1, 1, (17,))
    action_space = gymnasium.spaces.Box(-1, 1, (6,))

    def reset(self, **_: Any) -> Any:
        return np.zeros(17), {}

    def step(self, action: np.ndarray) -> Any:
        return np.zeros(17), 0.0, False, False, {}


class StubAgent(SAC):
    """It has as many arrays as SAC, and its update does nothing."""

    def update(self, state: Any, *_: Any) -> Any:
        return state, {}


def stub_stepper(width: int, overlap: bool, pool: SimulatorPool) -> host.HostStepper:
    agent: Agent = StubAgent(hidden_dims=(2, 2))
    stack = Stack(agent, REGIME, width, capacity=1000)
    makers = [EnvMaker("stub", StubEnv, 1, None)] * width
    stepper = host.HostStepper(stack, pool.vector_env, makers, overlap)
    for slot in range(width):
        stack.admit(slot, slot, agent, None)
        stepper.admit(slot, None)
    host_microseconds(stepper)  # compiles
    return stepper


def host_microseconds(stepper: host.HostStepper) -> float:
    """Returns the processor time that the stepping thread takes for a step, without its waits."""
    began = time.thread_time()
    list(stepper.advance(stepper.stack.step + STEPS, seconds=1e9))
    return (time.thread_time() - began) / STEPS * 1e6


@contextlib.contextmanager
def counting() -> Iterator[Counter[str]]:
    """Counts the compiled calls, the host arrays that they get, and the device arrays read."""
    counts: Counter[str] = Counter()

    def counted(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*per_run: Any, **shared: Any) -> Any:
            inputs = jax.tree.leaves((per_run, shared | {"regime": None}))
            counts["calls"] += 1
            counts["transfers to the device"] += sum(not isinstance(x, jax.Array) for x in inputs)
            return function(*per_run, **shared)

        return call

    def read(array: Any, *options: Any, to_array: Any = np.array, **named: Any) -> np.ndarray:
        counts["transfers to the host"] += isinstance(array, jax.Array)
        return to_array(array, *options, **named)

    programs = {name: counted(getattr(host, name)) for name in ("collect", "learn_ahead", "train")}
    with mock.patch.multiple(host, **programs), mock.patch.multiple(np, array=read, asarray=read):
        yield counts


def operations(program: str) -> int:
    """Counts the operations in the body of a compiled program's largest loop: one update."""
    bodies = set(re.findall(r"body=%([\w.-]+)", program))
    computations = re.findall(r"(?ms)^%([\w.-]+) \(.*?\{$(.*?)^\}", program)
    return max(
        sum(kind not in _FREE for kind in re.findall(r"(?m)^.*? = .*? ([a-z-]+)\(", text))
        for name, text in computations
        if name in bodies
    )


def main() -> None:
    figures: dict[str, list[float]] = {}
    with contextlib.closing(SimulatorPool(1, timeout=0)) as pool:
        for label, overlap in (("one call a step", False), ("overlap", True)):
            steppers = {width: stub_stepper(width, overlap, pool) for width in (FEW, MANY)}
            rounds = [[*map(host_microseconds, steppers.values())] for _ in range(int(sys.argv[1]))]
            few, many = np.array(rounds).T
            figures[f"With {label}: host microseconds for a step of {FEW} runs"] = few.tolist()
            figures[f"With {label}: host microseconds for a step of {MANY} runs"] = many.tolist()
            figures[f"With {label}: the second against the first"] = (many / few).tolist()
            with counting() as counts:
                host_microseconds(steppers[FEW])
            figures |= {f"With {label}: {k} for each step": [n / STEPS] for k, n in counts.items()}
    for label, accelerated in (("a CPU", False), ("an accelerator", True)):
        regime = dataclasses.replace(REGIME, updates_per_epoch=32, accelerated=accelerated)
        learners = run_axis.stacked_shapes(stored_shapes(SAC(), {}, regime, 1000), width=5)
        program = host.trace(learners, regime, None, accelerated).lower().compile().as_text()
        figures[f"Operations in a SAC update at ratio 32, written for {label}"] = [
            operations(program)
        ]
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
