"""What keeps training fast, checked without a clock."""

import contextlib
import dataclasses
import os
import re
import sys
import types

import jax
import numpy as np
import pytest

from jaxrl.agents import SAC
from jaxrl.envs import env_maker
from jaxrl.envs.shared_memory import SimulatorPool
from jaxrl.envs.vector import InProcess
from jaxrl.jobs import compiling
from jaxrl.training import replay_transfer, run_axis
from jaxrl.training.fresh import stored_shapes
from jaxrl.training.regime import Regime
from jaxrl.training.stack import Stack
from jaxrl.training.steppers import base
from jaxrl.training.steppers import host as host_stepper
from jaxrl.training.steppers import jax_env as jax_stepper
from tests.compiler import ON_GPU, WORKSPACE_BYTES, users_program
from tests.support import finish, start, train, weights

ENVIRONMENTS = ["tests.toys:Drift", "tests.jax_toys:JaxDrift"]
AGENT = SAC(hidden_dims=(8,))
SPEC = env_maker("tests.jax_toys:JaxDrift")().spec
REGIME = Regime(SPEC, batch_size=8, updates_per_epoch=1, first_update_step=20, precision="float32")


def stepper_at_step_30(env_name, width=2, capacity=250, overlap=False, make_vector_env=InProcess):
    make_env = env_maker(env_name)
    stack = Stack(
        AGENT,
        dataclasses.replace(REGIME, spec=SPEC if "Drift" in env_name else make_env().spec),
        width,
        capacity,
    )
    if "Jax" in env_name:
        stepper = jax_stepper.JaxStepper(stack, make_env())
    else:
        stepper = host_stepper.HostStepper(stack, make_vector_env, [make_env] * width, overlap)
    for slot in range(width):
        stack.admit(slot, slot, AGENT, None)
        stepper.admit(slot, None)
    advance(stepper, 30)
    return stepper


def advance(stepper, until):
    while stepper.stack.step < until:
        list(stepper.advance(until, seconds=1e3))


@pytest.fixture
def traced():
    """The names of the functions that JAX has traced, which every compilation begins with."""
    names = []

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("jaxpr_trace_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def test_steps_resets_seeds_and_float_hyperparameters_compile_nothing(tmp_path, traced):
    train(tmp_path / "a", max_steps=250, resets=True, reset_interval=100)
    jax.jit(lambda x: x)(0)
    assert "<lambda>" in traced
    traced.clear()
    others = {"tau": 0.1, "actor_lr": 1, "init_temperature": 2, "seeds": (5, 6, 7)}
    train(tmp_path / "b", max_steps=400, resets=True, reset_interval=50, **others)
    assert set(traced) <= {"empty", "sampler_memory"}  # only asked for their shapes


def test_a_jax_environment_compiles_nothing_after_its_first_update(traced):
    stepper = stepper_at_step_30("tests.jax_toys:JaxDrift")
    traced.clear()
    advance(stepper, 137)
    stepper.stack.admit(0, 9, AGENT.replace(tau=0.1), None)
    advance(stepper, 400)
    assert traced == []


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize(
    ("env_name", "overlap"),
    [(ENVIRONMENTS[0], False), (ENVIRONMENTS[0], True), (ENVIRONMENTS[1], False)],
)
def test_the_buffer_is_donated_and_never_copied(monkeypatch, env_name, overlap, width):
    capacity, programs = 1_000_000 + WORKSPACE_BYTES // 2, {}

    def watch(module, name):
        function = getattr(module, name)

        def call(*per_run, **shared):
            which = (name, shared.get("learning"), jax.tree.structure(per_run))
            if which not in programs:
                programs[which] = users_program(function.lower(*per_run, **shared))
            traced = {k: x for k, x in shared.items() if k not in ("regime", "task", "learning")}
            return programs[which](*per_run, **traced)

        monkeypatch.setattr(module, name, call)

    for name in ("collect", "learn_ahead", "train"):
        watch(host_stepper, name)
    watch(jax_stepper, "advance")
    stepper = stepper_at_step_30(env_name, width, capacity, overlap)

    assert len({which[:2] for which in programs}) == 2
    for program in programs.values():
        assert program.memory_analysis().temp_size_in_bytes < capacity + WORKSPACE_BYTES
        assert not re.search(rf"{capacity}[\d,]*\]\S* copy\(", program.as_text())
    before = stepper.stack.learners.buffer.values
    address = before.unsafe_buffer_pointer()
    advance(stepper, 33)
    assert before.is_deleted()
    assert stepper.stack.learners.buffer.values.unsafe_buffer_pointer() == address


@pytest.mark.parametrize("env_name", ENVIRONMENTS)
def test_only_actions_and_observations_cross_between_events(monkeypatch, env_name):
    """A CPU has no transfers for JAX's own guard to see, so the compiled calls are watched."""
    stepper, crossings = stepper_at_step_30(env_name), []

    class OnDevice:
        def __init__(self, array):
            self.array = array

        def __array__(self, *_, **__):
            crossings.append(("to host", self.array.shape))
            return np.array(self.array)

        def block_until_ready(self):
            return self.array.block_until_ready()

    def unwrap(x):
        if isinstance(x, np.ndarray):
            crossings.append(("to device", x.shape))
        return x.array if isinstance(x, OnDevice) else x

    def seal(function):
        def call(*per_run, **shared):
            if "step" in shared:  # a host stepper's count stays on the device
                shared["step"] = unwrap(shared["step"])
                assert all(isinstance(shared[x], jax.Array) for x in ("step", "until"))
            return jax.tree.map(OnDevice, function(*jax.tree.map(unwrap, per_run), **shared))

        return call

    monkeypatch.setattr(host_stepper, "train", seal(host_stepper.train))
    monkeypatch.setattr(jax_stepper, "advance", seal(jax_stepper.advance))
    advance(stepper, 130)
    assert stepper.take_failures() == {}
    if "Jax" in env_name:
        assert crossings == [("to host", (2,))]  # whether each run has failed
    else:
        assert crossings == [("to device", (2, 1, 11)), ("to host", (2, 1, 2))] * 100


def test_with_overlap_the_next_updates_are_queued_before_the_actions_are_read(monkeypatch):
    stepper, events = stepper_at_step_30(ENVIRONMENTS[0], overlap=True), []

    def noting(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: events.append(name) or function(*a, **k))

    for owner, name in [(host_stepper, "learn_ahead"), (host_stepper, "collect")]:
        noting(owner, name)
    noting(stepper._episodes, "send")
    noting(stepper, "_stop_failed_runs")  # which follows the reading
    advance(stepper, 32)
    assert events == [
        "learn_ahead",
        "send",
        "collect",
        "learn_ahead",
        "_stop_failed_runs",
        "send",
        "collect",
        "_stop_failed_runs",
    ]


@pytest.mark.slow
def test_the_host_runs_as_many_lines_for_a_step_of_8_runs_as_of_2():
    def lines(width):
        with contextlib.closing(SimulatorPool(1, timeout=0)) as pool:
            stepper = stepper_at_step_30("tests.toys:Clock", width, make_vector_env=pool.vector_env)
            count = 0

            def trace(frame, event, _):
                nonlocal count
                count += event == "line" and "/jaxrl/" in frame.f_code.co_filename
                return trace

            sys.settrace(trace)
            advance(stepper, 40)
            sys.settrace(None)
        return count

    assert 0 < lines(8) <= 1.02 * lines(2)  # a slow reply takes a line or two more


@pytest.mark.slow
def test_compiling_ahead_leaves_nothing_for_the_first_update():
    agent = AGENT.replace(hidden_dims=(3,))
    stack = Stack(agent, REGIME, 2, 250)
    shapes = run_axis.stacked_shapes(stored_shapes(agent, {}, REGIME, 250), 2)
    compiling.in_background(lambda: host_stepper.trace(shapes, REGIME, None, False)).join()
    stepper = host_stepper.HostStepper(stack, InProcess, [env_maker(ENVIRONMENTS[0])], False)
    stack.admit(0, 0, agent, None)
    stepper.admit(0, None)
    advance(stepper, 19)
    compiled = []

    def listen(event, seconds, **_):
        compiled.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    advance(stepper, 22)
    at_the_update = len(compiled)
    jax.jit(lambda x: x)(0)
    jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiled) > at_the_update == 0


@pytest.mark.slow
def test_workers_compile_each_program_once_between_them(folder, tmp_path):
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}
    settings = {"workers": 2, "seeds": (0, 1, 2, 3), "max_steps": 25, "algo": "ddpg"}
    settings["env_name"] = "Pendulum-v1"  # a built-in one, so that the workers are forked
    output = finish(start(folder, os.environ | cache, **settings))
    for name in ("_train", "fresh_state"):
        assert output.count(f"Finished XLA compilation of jit({name})") == 2
        assert output.count(f"cache hit for 'jit_{name}'") == 1
    # The workers were forked, and have inherited what their launcher traced.
    assert ON_GPU or output.count("Finished tracing _train for jit") == 1


def test_a_stack_is_not_charged_for_the_time_that_others_take(monkeypatch):
    clock = iter([0, 1, 10, 10])  # its call takes a second, and the other stacks nine
    monkeypatch.setattr(base, "time", types.SimpleNamespace(monotonic=lambda: next(clock, 99)))
    pace = base.Pace()
    pace.begin(0, until=100)
    list(pace.letting_others_go())
    pace.end(seconds=5)
    assert pace.begin(0, until=100) == 5


def test_a_save_reads_the_buffer_in_small_pieces(monkeypatch):
    monkeypatch.setattr(replay_transfer, "PIECE_BYTES", 3600)
    stack = Stack(AGENT, REGIME, 2, 1_000_000)
    assert stack.replay(0).rows_per_segment == 3600 // SPEC.transition_bytes
    rows = np.arange(100)
    for program in (
        run_axis._take_rows.lower(stack.learners.buffer, 0, rows),
        run_axis._put_rows.lower(
            stack.learners.buffer, 0, rows, run_axis.take_rows(stack.learners.buffer, 0, rows, 100)
        ),
    ):
        memory = users_program(program).memory_analysis()
        new_bytes = memory.output_size_in_bytes - memory.alias_size_in_bytes
        assert new_bytes + memory.temp_size_in_bytes < 100_000


def test_bfloat16_reaches_every_matmul_of_an_update():
    learners = Stack(AGENT, REGIME, 2, 250).learners
    for precision in ("float32", "bfloat16"):
        regime = dataclasses.replace(REGIME, precision=precision)
        text = host_stepper.trace(learners, regime, None, overlap=True).lower().as_text()
        matmuls = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert len(matmuls) > 30
        assert {"bf16" in line for line in matmuls} == {precision == "bfloat16"}


def test_bfloat16_keeps_float32_weights_close_to_the_usual_ones(tmp_path):
    for precision in ("float32", "bfloat16"):
        train(tmp_path / precision, precision=precision, max_steps=25)
    usual, rounded = (weights(tmp_path / name, 0) for name in ("float32", "bfloat16"))
    assert {x.dtype.name for x in rounded.values()} == {"float32", "int32"}
    moment = "critic/opt_state/0/mu/q1/trunk/hidden_0/kernel"
    assert 0 < np.abs(usual[moment] - rounded[moment]).max() < 0.05 * np.abs(usual[moment]).max()
