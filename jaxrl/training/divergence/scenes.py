"""One call of a run's code with all of its inputs, which can be saved and made again alone."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import types
from jaxrl.envs.jax_task import Episode, JaxTask
from jaxrl.hyperparameters import Hyperparameters, with_traced_floats
from jaxrl.networks import State
from jaxrl.plasticity.plans import Plan
from jaxrl.storage.tensors import read_tensors, under_prefix, with_prefix, write_tensors
from jaxrl.streams import key_from_data
from jaxrl.training import interventions, learner, run_axis, updates
from jaxrl.training.learner import Learner
from jaxrl.training.named_arrays import from_named, to_named
from jaxrl.training.regime import Regime
from jaxrl.training.scheduling import at_step
from jaxrl.types import Array

_BATCHES = {x.__name__: x for x in vars(types).values() if hasattr(x, "_fields")}
_BATCHES["Episode"] = Episode


class Scene(NamedTuple):
    """The inputs of a call. The fields with defaults are for an intervention or an environment."""

    kind: str  # "update", "after_step", "explore", "init", "intervention", "step" or "reset"
    run: Learner  # without its replay
    inputs: dict[str, Any]  # arrays and batches, by the name of their argument
    name: str = ""
    intervention: Hyperparameters | None = None
    fresh: State | None = None
    task: JaxTask | None = None  # which is not saved

    @property
    def arguments(self) -> dict[str, Any]:
        """The arrays that `outputs` takes."""
        return {
            "run": self.run,
            "intervention": self.intervention,
            "fresh": self.fresh,
        } | self.inputs

    def outputs(self, arguments: dict[str, Any], regime: Regime) -> dict[str, Any]:
        """Makes the call, and returns its results by name. It may be traced."""
        run, step = arguments["run"], arguments.get("step")
        if self.task:
            keys = key_from_data(arguments["keys"])
            if self.kind == "reset":
                return {"observations": jax.vmap(self.task.reset)(keys).observation}
            inputs = (arguments["episode"], arguments["actions"], keys)
            episode, rewards, *_ = jax.vmap(self.task.step)(*inputs)
            return {"next_observations": episode.observation, "rewards": rewards}
        if self.kind == "update":
            # `descend` fills in a net's `gradients` if it has any. An agent need not log them.
            asking = {
                name: net.replace(gradients=jax.tree.map(jnp.zeros_like, net.params))
                for name, net in run.state.items()
            }
            run = run._replace(state=asking)
            run, metrics = updates.update_on(run, arguments["batch"], arguments["number"], regime)
            return {"state": run.state, "memories": run.memories, "metrics": metrics}
        if self.kind == "intervention":
            return {"state": interventions.state_after(name=self.name, **arguments)}
        if self.kind == "init":
            return {"state": learner.fresh_state(run.agent, run.seed, step, regime.spec)}
        run = at_step(run, step, regime)
        if self.kind == "after_step":
            return {"state": learner.end_step(run, step).state}
        return {"actions": learner.policy_actions(run, arguments["observations"], step, regime)}

    def called(self, regime: Regime) -> dict[str, Any]:
        """Compiles the call for this one run, and returns its outputs as NumPy arrays."""
        call = jax.jit(lambda arguments: self.outputs(arguments, regime))
        return dict(jax.device_get(call(jax.device_put(self.arguments))))

    def traced(self, regime: Regime) -> tuple[Any, Any]:
        """Returns the call's closed jaxpr, and the shapes of its outputs."""
        return jax.make_jaxpr(lambda x: self.outputs(x, regime), return_shape=True)(self.arguments)

    def save(self, path: Path) -> None:
        leaves = jax.tree.leaves(self.inputs)
        parts = {"run": self.run, "intervention": self.intervention, "fresh": self.fresh}
        arrays = to_named(parts) | with_prefix("inputs", to_named(leaves))
        record = {"kind": self.kind, "name": self.name, "inputs": _outline(self.inputs)}
        write_tensors(path, arrays, record)

    @classmethod
    def load(cls, path: Path, shapes: Learner, plan: Plan) -> Self:
        """Reads a saved scene, given the shapes of its run and the run's interventions."""
        arrays, record, _ = read_tensors(path)
        saved = under_prefix("inputs", arrays)
        inputs = _filled(record["inputs"], (saved[str(x)] for x in range(len(saved))))
        run = from_named(shapes.without_replay(), under_prefix("run", arrays))
        if not (name := record["name"]):
            return cls(record["kind"], run, inputs)
        intervention = with_traced_floats(plan.by_name[name])
        intervention = from_named(intervention, under_prefix("intervention", arrays))
        fresh = from_named(shapes.state, under_prefix("fresh", arrays))
        return cls(record["kind"], run, inputs, name, intervention, fresh)


def run_in(learners: Learner, slot: int) -> Learner:
    """Returns one run of a stack, as a scene holds it."""
    run: Learner = run_axis.take(learners.without_replay(), slot)
    return run


def _batch(run: Learner, *, number: Array, stored: Array, regime: Regime, dataset: Any) -> Any:
    return updates.Updater(run, stored, regime, dataset).draw(number, run.priorities)[1]


_batches = run_axis.over_runs(_batch, static=["regime"])


def update_scene(
    learners: Learner, slot: int, number: int, stored: int, regime: Regime, dataset: Any
) -> Scene:
    """Returns one run's update `number`, with the batch that it draws from `stored` steps."""
    counts = {"number": np.int32(number), "stored": np.int32(stored)}
    batch = run_axis.take(_batches(learners, regime=regime, dataset=dataset, **counts), slot)
    return Scene("update", run_in(learners, slot), {"batch": batch, "number": counts["number"]})


def _outline(tree: Any) -> Any:
    """Describes dicts, tuples and batches of arrays as JSON, in the order of their leaves."""
    if tree is None:
        return None
    if isinstance(tree, dict):
        return ["dict", [[key, _outline(tree[key])] for key in sorted(tree)]]
    if isinstance(tree, tuple | list):
        return [type(tree).__name__, [_outline(x) for x in tree]]
    return ["array", []]


def _filled(outline: Any, leaves: Iterator[np.ndarray]) -> Any:
    if outline is None:
        return None
    kind, members = outline
    if kind == "array":
        return next(leaves)
    if kind == "dict":
        return {key: _filled(x, leaves) for key, x in members}
    values = [_filled(x, leaves) for x in members]
    if kind in _BATCHES:
        return _BATCHES[kind](*values)
    return values if kind == "list" else tuple(values)
