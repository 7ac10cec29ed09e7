"""The two kinds of intervention: those with a schedule, and those that join in every update."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

from jaxrl.errors import UserError
from jaxrl.fields import such_that
from jaxrl.hyperparameters import Hyperparameters, static
from jaxrl.networks import State
from jaxrl.plasticity.anatomy import HiddenLayer, anatomy_of
from jaxrl.plasticity.listening import has_layers, listen
from jaxrl.plasticity.schedules import Schedule
from jaxrl.plasticity.weights import Selection, Weights, by_path, weights_of
from jaxrl.types import Array, Batch, Metrics

Memory = dict[str, Any]  # pytrees of arrays, each under the path of the weights that it is about


class Context(NamedTuple):
    """What an intervention may draw on."""

    agent: Any
    selection: Selection  # `path in selection` follows the intervention's patterns
    key: Array
    batch: Batch  # of training data, `(batch_size, ...)`

    def weights(self, state: State) -> Weights:
        """The selected online weights, by path."""
        return {path: x for path, x in weights_of(state).items() if path in self.selection}

    def hidden_layers(self, state: State) -> list[HiddenLayer]:
        """Those whose kernels are selected."""
        every = anatomy_of(self.agent, state, self.batch).hidden
        if layers := [x for x in every if f"{x.path}/kernel" in self.selection]:
            return layers
        paths = ", ".join(layer.path for layer in every) or "none"
        raise UserError(f"It selects no layer of hidden units. This agent has these: {paths}.")

    def inputs(self, state: State, rows: int | None = None) -> Weights:
        """What each layer receives from the batch, or from its first `rows`; see `listen`."""
        observations, actions = self.batch.observations[:rows], self.batch.actions[:rows]
        return listen(self.agent, state, observations, actions)


class Selective(Hyperparameters):
    layers: Annotated[tuple[str, ...], such_that(bool, "one pattern or more")] = static(("*",))
    exclude: tuple[str, ...] = static(())

    # Whether a wildcard reaches the temperature, and other nets that are only a scalar.
    reaches_scalars: ClassVar[bool] = False

    def selection(self, agent: Any, state: State) -> Selection:
        scalars = (k for k, net in state.items() if not (self.reaches_scalars or has_layers(net)))
        return Selection(self.layers, self.exclude, (*agent.pretrained, *scalars))

    def context(self, agent: Any, state: State, key: Array, batch: Batch) -> Context:
        return Context(agent, self.selection(agent, state), key, batch)


class Intervention(Selective):
    """A pure function of one run's state, applied between steps when its schedule says so."""

    default_schedule: ClassVar[Schedule | None] = None
    is_marked: ClassVar[bool] = False  # as a reset, in logs and figures

    def apply(self, state: State, fresh: State, context: Context) -> tuple[State, Metrics]:
        """The changed state, and scalars to log. `fresh` is a newly initialised state."""
        raise NotImplementedError

    def renews_layers(self) -> bool:
        """Whether the selected layers begin a new life, which regularizers then start over with."""
        return False


class Regularizer(Selective):
    """Takes part in every update. Its memory is saved with the networks."""

    def init(self, state: State, context: Context) -> Memory:
        """For new networks. The context's key and batch are blank."""
        return {}

    def penalty(self, weights: Weights, memory: Memory) -> Array | None:
        """A scalar to add to a net's loss, given that net's selected weights."""
        return None

    def after_update(self, state: State, memory: Memory, context: Context) -> tuple[State, Memory]:
        return state, memory

    def measure(self, state: State, memory: Memory, context: Context) -> Metrics:
        """Scalars to log."""
        return {}


def regularized(
    update: Callable[[State], tuple[State, Metrics]],
    agent: Any,
    state: State,
    regularizers: Mapping[str, Regularizer],
    memories: Mapping[str, Memory],
) -> tuple[State, Metrics]:
    """`update(state)`, with the regularizers' penalties in the loss of each net that it trains."""
    selections = {key: x.selection(agent, state) for key, x in regularizers.items()}

    def penalties(name: str, params: Any) -> list[Array]:
        found = []
        for key, regularizer in regularizers.items():
            weights = {k: x for k, x in by_path(name, params).items() if k in selections[key]}
            found += [regularizer.penalty(weights, memories[key])] if weights else []
        return [x for x in found if x is not None]

    penalized = [name for name, net in state.items() if penalties(name, net.params)]
    heeded = set()

    def penalty_of(name: str) -> Callable[[Any], Array]:
        def penalty(params: Any) -> Array:
            heeded.add(name)
            return sum(penalties(name, params))

        return penalty

    state, metrics = update(state | {k: state[k].replace(penalty=penalty_of(k)) for k in penalized})
    if ignored := set(penalized) - heeded:
        raise UserError(
            f"A penalty on {min(ignored)} would have no effect, since the agent does not train "
            "that net with jaxrl.networks.descend. Do so, or put it under exclude."
        )
    return {name: net.replace(penalty=None) for name, net in state.items()}, metrics
