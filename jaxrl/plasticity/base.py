"""The base classes: `Intervention` acts on a schedule, and `Regularizer` in every update."""

from collections.abc import Callable, Container, Iterable, Mapping
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl.errors import UserError, unknown_name
from jaxrl.fields import such_that
from jaxrl.hyperparameters import Hyperparameters, static
from jaxrl.networks import State
from jaxrl.networks.frozen_heads import shielded
from jaxrl.plasticity.context import Context
from jaxrl.plasticity.listening import has_layers
from jaxrl.plasticity.remodelling import Change
from jaxrl.plasticity.schedules import Schedule
from jaxrl.plasticity.weights import (
    Selection,
    Weights,
    as_tuple,
    by_path,
    net_of,
    weights_of,
    with_weights,
)
from jaxrl.types import Array, Batch, Metrics

# What a regularizer keeps between updates: pytrees of arrays, each under the path of its weights.
Memory = dict[str, Any]


class Selective(Hyperparameters):
    """The base of `Intervention` and `Regularizer`: patterns that select an agent's weights.

    Weights have paths such as `critic/q1/trunk/hidden_0/kernel`. A pattern selects everything at or
    under a match, and `*` matches slashes too.

    Attributes:
        layers: Patterns for the weights to act on.
        exclude: Patterns for the weights to leave out.
        reaches_scalars: Class constant. Whether a wildcard also selects the nets that are only a
            scalar, such as the temperature.
        recycles_units: Class constant. Whether it acts on layers of hidden units alone, so that
            each pattern of `layers` must select one.
    """

    layers: Annotated[tuple[str, ...], such_that(bool, "one pattern or more")] = static(("*",))
    exclude: tuple[str, ...] = static(())

    reaches_scalars: ClassVar[bool] = False
    recycles_units: ClassVar[bool] = False

    def selection(self, agent: Any, state: State) -> Selection:
        """Returns the weights that the patterns select, as an object for `path in selection`.

        Args:
            agent: The run's agent. A wildcard does not select its `pretrained` nets.
            state: The agent's networks.

        Raises:
            UserError: If a pattern matches no weight, or `pretrained` names no net.
        """
        if unknown := set(as_tuple(agent.pretrained)) - state.keys():
            raise unknown_name(f"net in {type(agent).__name__}.pretrained:", min(unknown), state)
        scalars = (k for k, net in state.items() if not (self.reaches_scalars or has_layers(net)))
        spared = (*as_tuple(agent.pretrained), *scalars)
        selection = Selection(as_tuple(self.layers), as_tuple(self.exclude), spared)
        selection.require_matches(weights_of(state))
        return selection

    def context(self, agent: Any, state: State, key: Array, batch: Batch) -> Context:
        """Returns the `Context` for one call.

        Args:
            agent: The run's agent.
            state: The agent's networks.
            key: A random key for the call.
            batch: Training data, each field `(batch_size, ...)`.
        """
        return Context(agent, self.selection(agent, state), key, batch)

    def _change(self) -> Change | None:
        """Returns the layers to add to the agent's networks when they are created, if any."""
        return None

    def _require_fit(self, state: State, selection: Selection) -> str | None:
        """Raises `UserError` for unsuitable networks. May return a warning, without a subject."""
        return None


class Intervention(Selective):
    """A change to one run's networks, which is applied between steps on a schedule.

    A subclass implements `apply`, and declares its hyperparameters as an agent does.

    Attributes:
        layers: Patterns for the weights to act on, such as "critic" or "*/hidden_1".
        exclude: Patterns for the weights to leave out.
        default_schedule: Class constant. The schedule to use if the config gives none.
        is_marked: Class constant. Whether logs and figures mark the intervention as a reset.
    """

    default_schedule: ClassVar[Schedule | None] = None
    is_marked: ClassVar[bool] = False

    def apply(self, state: State, fresh: State, context: Context) -> tuple[State, Metrics]:
        """Changes the networks. The function is jitted, so it must be pure.

        Args:
            state: The agent's networks.
            fresh: Newly initialised networks, which differ from step to step.
            context: The selected weights, the step, a random key and a batch.

        Returns:
            The new state, with the same nets, shapes and types, and a dict of scalars to log.
        """
        raise NotImplementedError

    def renews_layers(self) -> bool:
        """Returns whether the selected layers start anew, so that regularizers must forget them."""
        return False

    def _require_schedule(self, schedule: Schedule) -> None:
        """Raises `UserError` if the intervention cannot act at every step of its schedule."""

    def _renewed(self, state: State, selection: Selection) -> Container[str]:
        """Returns the paths of the weights that the intervention would reinitialise in `state`."""
        return selection if self.renews_layers() else ()


class StatefulIntervention(Intervention):
    """An `Intervention` with a memory, which each run keeps in its checkpoints.

    A subclass implements `init` and `intervene`, and leaves `apply` alone.
    """

    def init(self, state: State, context: Context) -> Memory:
        """Creates the memory, when the run starts.

        Args:
            state: The agent's networks.
            context: The selected weights. Its key and its batch are placeholders.

        Returns:
            A dict of arrays, or of pytrees of them. An entry under the path of an array of weights
            is renewed when another intervention resets that array fully.
        """
        raise NotImplementedError

    def intervene(
        self, state: State, fresh: State, memory: Memory, context: Context
    ) -> tuple[State, Memory, Metrics]:
        """Changes the networks and the memory. The function is jitted, so it must be pure.

        Args:
            state: The agent's networks.
            fresh: Newly initialised networks, which differ from step to step.
            memory: What `init` or the last call returned.
            context: The selected weights, the step, a random key and a batch.

        Returns:
            The new state and the new memory, both with unchanged structure, shapes and types, and a
            dict of scalars to log.
        """
        raise NotImplementedError

    def apply(self, state: State, fresh: State, context: Context) -> tuple[State, Metrics]:
        """Calls `intervene` with a new memory. Training itself passes the run's."""
        state, _, metrics = self.intervene(state, fresh, self.init(state, context), context)
        return state, metrics


class Regularizer(Selective):
    """An intervention that takes part in every update, with a penalty, an edit, or both.

    A subclass overrides the methods that it needs. What it keeps between updates is its memory,
    which is saved with the networks.

    Attributes:
        layers: Patterns for the weights to act on, such as "critic" or "*/hidden_1".
        exclude: Patterns for the weights to leave out.
    """

    def init(self, state: State, context: Context) -> Memory:
        """Creates the memory for new networks.

        Args:
            state: The agent's networks.
            context: The selected weights. Its key and its batch are placeholders.

        Returns:
            Pytrees of arrays, each under the path of the weights that it describes. A full reset
            of those weights renews the entry.
        """
        return {}

    def penalty(self, weights: Weights, memory: Memory) -> Array | None:
        """Computes a term to add to one net's loss.

        Args:
            weights: The selected weights of the net that is being trained, by path.
            memory: The regularizer's memory, for all nets.

        Returns:
            A scalar, or None for no penalty.
        """
        return None

    def births_of_weights(self, memory: Memory) -> Weights:
        """Says when single weights were replaced, so that Adam counts their steps from then on.

        Args:
            memory: The regularizer's memory.

        Returns:
            By path, the array's step count when each weight's moments were last set to zero, in a
            shape that broadcasts to the array's. Arrays that are left out keep their one count.
        """
        return {}

    def after_update(self, state: State, memory: Memory, context: Context) -> tuple[State, Memory]:
        """Edits the networks or the memory after each of the agent's updates.

        Args:
            state: The networks that the update returned.
            memory: The regularizer's memory.
            context: The selected weights, the step, a random key and the update's batch.

        Returns:
            The new state and the new memory, both with unchanged structure and shapes.
        """
        return state, memory

    def measure(self, state: State, memory: Memory, context: Context) -> Metrics:
        """Computes metrics when a row is logged. They cannot affect training.

        Args:
            state: The agent's networks.
            memory: The regularizer's memory.
            context: The selected weights, the step, a random key and a batch.

        Returns:
            A dict of scalars, each of which is logged as `<the regularizer's name>/<key>`.
        """
        return {}


def regularized(
    update: Callable[[State], tuple[State, Metrics]],
    agent: Any,
    state: State,
    regularizers: Mapping[str, Regularizer],
    memories: Mapping[str, Memory],
) -> tuple[State, Metrics]:
    """Calls `update(state)`, with the regularizers' penalties added to the loss of each net.

    Adam also gets their `births_of_weights`, for the weights that they have replaced.

    Raises:
        UserError: If a penalised net is not trained with `descend`, which adds the penalty.
    """
    selections = {key: x.selection(agent, state) for key, x in regularizers.items()}

    def penalties(name: str, params: Any) -> list[Array]:
        found = []
        for key, regularizer in regularizers.items():
            weights = {k: x for k, x in by_path(name, params).items() if k in selections[key]}
            if weights:
                found.append(regularizer.penalty(weights, memories[key]))
        return [x for x in found if x is not None]

    penalized = [name for name, net in state.items() if penalties(name, net.params)]
    heeded = set()

    def penalty_of(name: str) -> Callable[[Any], Array]:
        def penalty(params: Any) -> Array:
            heeded.add(name)
            return sum(penalties(name, params))

        return penalty

    state = _with_births(
        state, latest(x.births_of_weights(memories[k]) for k, x in regularizers.items())
    )
    after, metrics = update(state | {k: state[k].replace(penalty=penalty_of(k)) for k in penalized})
    if ignored := set(penalized) - heeded:
        raise UserError(
            f"A penalty on {min(ignored)} would have no effect, since the agent does not train "
            "that net with jaxrl.networks.descend. Do so, or put it under exclude."
        )
    state = shielded(state, after)  # for an agent that steps its optimiser by itself
    return {name: net.replace(penalty=None, births=None) for name, net in state.items()}, metrics


def latest(births: Iterable[Weights]) -> Weights:
    """Merges several dicts of births by path, and keeps the latest birth of each weight."""
    merged: Weights = {}
    for some in births:
        merged |= {path: jnp.maximum(merged.get(path, 0), x) for path, x in some.items()}
    return merged


def _with_births(state: State, births: Weights) -> State:
    blank = {
        name: state[name].replace(births=jax.tree.map(lambda _: 0, state[name].params))
        for name in sorted(state.keys() & map(net_of, births))
    }
    return with_weights(state | blank, births, "births")
