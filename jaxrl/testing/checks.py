"""Checks of an agent. Each raises an AssertionError that says what the agent does wrong."""

import dataclasses
import functools
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.agents import Agent, make_agent
from jaxrl.errors import UserError
from jaxrl.hyperparameters import schedules_in, with_traced_floats
from jaxrl.launch.observations import require_suited_observations
from jaxrl.launch.suitability import in_agents_form
from jaxrl.launch.train import train
from jaxrl.networks import State, best_action
from jaxrl.networks.trees import rows_of
from jaxrl.plasticity import weights_of
from jaxrl.policies.loading import export_policy, load_policy
from jaxrl.storage.results import Results
from jaxrl.system.console import note, quiet
from jaxrl.system.plugins import reference_to
from jaxrl.testing.problem import IMAGE_SHAPE, SOLVED, SeenAim, aim, picture_of
from jaxrl.training.named_arrays import same_form, to_named
from jaxrl.types import Array, Batch, ObservationPart, Spec, TaskBatch
from jaxrl.types.frames import Frames

_SEEDS = (0, 1)
_WARM_UP, _BUFFER, _RESET, _COMPARED = 300, 400, 420, 450


def check_agent(
    algo: str | type[Agent], steps: int = 3000, *, pixels: bool = False, **hyperparameters: Any
) -> None:
    """Checks an agent's functions, and then trains two seeds on a small problem in this process.

    Resuming, logging, evaluating and reordering the seeds must change no bit, even across a reset.
    Diagnostics and export must work, and both seeds must solve the problem. Compiling for these
    checks can take minutes, so each one is announced on stderr.

    Args:
        algo: An `Agent` subclass, a built-in name or a `module:Class`.
        steps: How many further steps the agent gets to solve the problem. 0 skips that check.
        pixels: Whether the problem is shown as 16×16 images, as it always is with `needs_pixels`.
        **hyperparameters: Values to use in place of the agent's defaults.

    Raises:
        AssertionError: If a check fails. The message names the fault.
        UserError: If a hyperparameter is invalid, or the agent is a regressor.
    """
    name = algo if isinstance(algo, str) else reference_to(algo)
    agent = make_agent(name, hyperparameters)
    if agent.needs_family:
        raise UserError("A regressor needs experts to learn from. Use check_functions alone.")
    pixels = pixels or agent.needs_pixels
    note("Checking the agent's functions.")
    check_functions(agent, pixels)
    with tempfile.TemporaryDirectory() as scratch:
        note("Checking that resuming, diagnostics and the order of seeds change no bit.")
        config = {"algo": name, **hyperparameters, **_setup(agent, Path(scratch), pixels)}
        folder, other = Path(scratch, "straight"), Path(scratch, "resumed")
        _trained(config, folder, seeds=_SEEDS, max_steps=_COMPARED)
        for stop in (_RESET, _COMPARED):
            watching = dict.fromkeys(("log_interval", "eval_interval", "diagnostics_interval"), 70)
            _trained(config, other, seeds=_SEEDS[::-1], max_steps=stop, **watching)
        _require_same_runs(folder, other)
        note("Checking the exported policy.")
        _require_export(folder, Path(scratch, "policy.safetensors"), pixels)
        if steps:
            note(f"Checking that the agent solves a small problem in {steps:,} steps.")
            last = _COMPARED + steps
            results = _trained(config, folder, seeds=_SEEDS, max_steps=last, eval_interval=last)
            returns = results.returns
            _require(
                (returns > SOLVED).all(),
                f"The agent did not solve the test problem: after {steps:,} steps its returns are "
                f"{returns.ravel().round(2).tolist()}. Each must exceed {SOLVED}; the best is 0.",
            )


def check_functions(agent: Agent, pixels: bool = False) -> None:
    """Runs the quick part of `check_agent`, which needs no environment and makes one update.

    Actions must have the right shapes and bounds, and must not depend on the rest of their batch.
    The update must change some weight, keep the state's shapes, and give finite weights and finite
    scalar metrics, even on actions of exactly ±1.

    Args:
        agent: An instance of the agent, which may be a regressor.
        pixels: Whether observations are 16×16 images, as they always are with `needs_pixels`.

    Raises:
        AssertionError: If a check fails. The message names the fault.
        UserError: If there are images, and the agent takes only vectors.
    """
    # Halfway along any schedule, since a learning rate may well begin or end at 0.
    halfway = {k: x.at((x.counts[0] + x.counts[-1]) // 2) for k, x in schedules_in(agent).items()}
    agent = with_traced_floats(agent.replace(**halfway))
    spec = example_spec(agent, pixels)
    if spec.frames:
        require_suited_observations(type(agent).__name__, agent, spec)
    state = example_state(agent, pixels=True) if pixels else example_state(agent)
    batch: Any = _random_batch(spec)
    _check_actions(agent, state, batch)
    batch = by_task(batch) if agent.needs_family else batch
    batch = in_agents_form(batch, agent)

    updated, metrics = compiled_update(agent, state, batch, jax.random.key(0), 1)
    _require(same_form(updated, state), "update changes the state's shapes or types.")
    for name, value in (metrics | jax.jit(type(agent).measure)(agent, state, batch)).items():
        _require(np.shape(value) == (), f"The metric {name} is not a scalar.")
        _require(np.isfinite(value), f"The metric {name} is {value}, on actions of ±1.")
    for name, value in to_named(updated).items():
        _require(
            np.isfinite(value).all(), f"{name} is not finite after an update on actions of ±1."
        )
    before, after = weights_of(state), weights_of(updated)
    _require(any((before[k] != after[k]).any() for k in before), "update changes no weight.")


def example_spec(agent: Agent, pixels: bool = False) -> Spec:
    """Returns a spec with two actions, and three observed values or a stack of two images.

    For a regressor, the first observed value is the task's parameter.
    """
    task = (ObservationPart(("task",), ()),)
    parts: tuple[ObservationPart, ...] = (*task, ObservationPart(("observation",), (2,)))
    frames = None
    if pixels and agent.needs_family:
        parts, frames = (*task, ObservationPart(("observation",), IMAGE_SHAPE)), Frames(2, (1,))
    elif pixels or agent.needs_pixels:
        parts, frames = (ObservationPart((), IMAGE_SHAPE),), Frames(2, (0,))
    spec = Spec.discrete(parts, 2) if agent.discrete else Spec.create(parts, [-1, -1], [1, 1])
    return dataclasses.replace(spec, frames=frames)


@functools.partial(jax.jit, static_argnames="pixels")
def example_state(agent: Agent, pixels: bool = False) -> State:
    """Initialises the agent's networks for `example_spec`."""
    return agent.init(jax.random.key(0), example_spec(agent, pixels))


compiled_update = jax.jit(lambda agent, *inputs: agent.update(*inputs))


def by_task(batch: Batch) -> TaskBatch:
    """Splits an even number of rows between two tasks. The negated rewards serve as values."""
    fields = (*batch[:4], batch.next_observations, -batch.rewards)
    return TaskBatch(*jax.tree.map(lambda x: x.reshape(2, -1, *x.shape[1:]), fields))


def _check_actions(agent: Agent, state: State, batch: Batch) -> None:
    @jax.jit
    def outputs(agent: Agent, observations: Array, actions: Array) -> dict[str, Any]:
        explored = agent.explore(state, observations, jax.random.key(1))
        value = agent.value(state, observations, actions)
        return {"act": agent.act(state, observations), "explore": explored, "value": value}

    with jax.default_matmul_precision("highest"):  # or a GPU rounds a batch more than one row
        many = outputs(agent, batch.observations, batch.actions)
        one = outputs(agent, rows_of(batch.observations, 0), batch.actions[0])
    for name in ("act", "explore"):
        shapes = (many[name].shape, one[name].shape)
        wanted = (batch.actions.shape, batch.actions[0].shape)
        _require(shapes == wanted, f"{name} gives the shapes {shapes}, and not {wanted}.")
        _require(np.abs(many[name]).max() <= 1, f"{name} gives actions outside [-1, 1].")
        is_one_hot = np.array_equal(many[name], best_action(many[name]))
        _require(is_one_hot or not agent.discrete, f"{name} gives actions that are not one-hot.")
    is_alone = np.allclose(many["act"][0], one["act"], atol=1e-4)
    _require(is_alone, "act chooses differently for an observation in a batch and for it alone.")
    if many["value"] is not None:
        _require(many["value"].shape == batch.rewards.shape, "value must give one number per row.")


def _random_batch(spec: Spec, rows: int = 32) -> Batch:
    rng = np.random.default_rng(0)

    def like(blank: np.ndarray) -> np.ndarray:
        if blank.dtype == np.uint8:
            return rng.integers(256, size=blank.shape, dtype=np.uint8)
        return rng.normal(0, 3, blank.shape).astype(np.float32)

    observations, following = jax.tree.map(like, [spec.blank_batch(rows).observations] * 2)
    actions = rng.normal(size=(rows, spec.action_dim))
    actions = best_action(actions) if spec.is_discrete else np.sign(actions)
    masks = rng.integers(2, size=rows)
    fields = (actions, rng.normal(size=rows), masks, 1 - masks)
    return Batch._make([observations, *(np.asarray(x, np.float32) for x in fields), following])


def _setup(agent: Agent, scratch: Path, pixels: bool) -> dict[str, Any]:
    flags = {
        "env_name": aim,
        "env_kwargs": {"discrete": agent.discrete},
        "interventions": {"reset": {"at_steps": [_RESET]}},
        "batch_size": 64,
        "eval_episodes": 20,
        "vmap_width": len(_SEEDS),
        "workers": 0,
        "tqdm": False,
        **dict.fromkeys(("log_interval", "eval_interval", "diagnostics_interval"), 0),
    }
    if pixels:
        flags |= {"env_name": reference_to(SeenAim), "pixels": True, "frame_stack": 1}
    if not agent.needs_dataset:
        return flags | {"start_training": _WARM_UP, "replay_buffer_size": _BUFFER}
    columns = aim(agent.discrete).demonstrations(episodes=500)
    if pixels:
        columns |= {x: picture_of(columns[x]) for x in ("observations", "next_observations")}
    np.savez(scratch / "data.npz", **columns)
    return flags | {"dataset": scratch / "data.npz"}


def _trained(config: dict[str, Any], folder: Path, **flags: Any) -> Results:
    with quiet():
        results = train(config, save_dir=folder, **flags)
    for run in results.runs.values():
        _require(not run.failure, f"Seed {run.seed} failed: {run.failure and run.failure.reason}")
        if errors := list(run.series("diagnostics_error").values()):
            raise AssertionError(f"The agent's networks cannot be diagnosed: {errors[0]}")
    return results


def _require_same_runs(folder: Path, other: Path) -> None:
    states = {(x, n): to_named(load_policy(x, n).state) for x in (folder, other) for n in _SEEDS}
    for seed in _SEEDS:
        for name, array in states[folder, seed].items():
            _require(
                array.tobytes() == states[other, seed][name].tobytes(),
                f"{name} differs after resuming, logging more often and reordering the seeds. Keep "
                "everything that changes in the state, and draw randomness only from the keys.",
            )
    first, second = (states[folder, seed] for seed in _SEEDS)
    _require(any((first[k] != second[k]).any() for k in first), "Two seeds have the same weights.")


def _require_export(folder: Path, path: Path, pixels: bool) -> None:
    policy = load_policy(folder, _SEEDS[0])
    observations = picture_of(np.eye(2)) if pixels else np.eye(2)
    exported = load_policy(export_policy(policy, path))
    is_same = np.array_equal(policy(observations), exported(observations))
    _require(is_same, "The exported policy acts differently from the one in the checkpoint.")


def _require(holds: Any, fault: str) -> None:
    if not holds:  # not `assert`, which `python -O` would skip
        raise AssertionError(fault)
