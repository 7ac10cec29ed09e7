"""`Context`, which holds what an intervention may read besides the networks."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from jaxrl.errors import UserError
from jaxrl.networks import State
from jaxrl.networks.trees import rows_of
from jaxrl.plasticity.anatomy import HiddenLayer, anatomy_of
from jaxrl.plasticity.listening import listen
from jaxrl.plasticity.weights import Selection, Weights, weights_of
from jaxrl.types import Array, Batch


class _Inputs(NamedTuple):
    agent: Any
    selection: Selection
    key: Array
    batch: Batch


class Context(_Inputs):
    """The inputs that an intervention or a regularizer gets besides the state.

    Attributes:
        agent: The run's agent.
        selection: The weights that `layers` and `exclude` select. Test with `path in selection`.
        key: A random key for this call.
        batch: Training data, each field `(batch_size, ...)`.
        step: The step that the call follows, as a traced integer. It is 0 in `init`.
        updates: How many updates the run has made by then, likewise.
    """

    # Not fields of the tuple, since programs may unpack that into four.
    step: Array = np.int32(0)
    updates: Array = np.int32(0)

    def at(self, step: Array, updates: Array) -> Self:
        """Returns a copy for another point of the run.

        Args:
            step: The step that the call follows.
            updates: How many updates the run has made by then.
        """
        context = copy.copy(self)
        context.step, context.updates = step, updates
        return context

    def _replace(self, **changes: Any) -> Self:
        return super()._replace(**changes).at(self.step, self.updates)

    def weights(self, state: State) -> Weights:
        """Collects the selected online weights.

        Args:
            state: The agent's networks.

        Returns:
            Arrays by path, as in `critic/q1/trunk/hidden_0/kernel`.
        """
        return {path: x for path, x in weights_of(state).items() if path in self.selection}

    def hidden_layers(self, state: State) -> list[HiddenLayer]:
        """Finds the layers of hidden units whose kernels are selected.

        Args:
            state: The agent's networks.

        Returns:
            One or more layers, each with its `path` and the layers that read its units.

        Raises:
            UserError: If no such layer is selected.
        """
        every = anatomy_of(self.agent, state, self.batch).hidden
        if layers := [x for x in every if f"{x.path}/kernel" in self.selection]:
            return layers
        paths = ", ".join(layer.path for layer in every) or "none"
        raise UserError(
            f"The patterns select no layer of hidden units. The agent's hidden layers are: {paths}."
        )

    def inputs(self, state: State, rows: int | None = None) -> Weights:
        """Runs the batch through the networks, and records what each layer receives.

        Args:
            state: The agent's networks.
            rows: How many of the batch's first rows to use. None means all.

        Returns:
            The input of each Dense, Conv and normalisation layer by path, `(samples, features)`.
            An ensemble that was made with `nn.vmap` adds its leading axes. A convolution has a
            sample for each position in each row.
        """
        observations, actions = rows_of((self.batch.observations, self.batch.actions), slice(rows))
        return listen(self.agent, state, observations, actions)
