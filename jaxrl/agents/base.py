"""The base class of all agents: the methods that the training loop calls."""

import collections
import copy
import dataclasses
import inspect
import itertools
from typing import Any, ClassVar, Literal, Self

import optax

from jaxrl.fields import Choice, CountOrZero, NonNegative
from jaxrl.hyperparameters import Hyperparameters, static
from jaxrl.networks import State, Trunk, augmentation, optimizers
from jaxrl.streams import named_key
from jaxrl.types import Array, Batch, Metrics, Spec
from jaxrl.types.windows import map_observations

# The kinds of each normaliser, by the name of the field that asks for it.
NORMALIZERS = {
    "observation_normalizer": ("running",),
    "reward_normalizer": ("return_std", "return_bound"),
}


def _keep_overridden_defaults(cls: type) -> None:
    """Gives each inherited field the default of the first base class that itself declares it.

    In `class Mine(ShapedRewards, XQC)`, dataclasses would take `reward_normalizer` from
    `ShapedRewards`, which only inherits it from `Agent`, and so would undo XQC's default.
    """
    bases = [base for base in cls.__mro__[1:] if dataclasses.is_dataclass(base)]
    chosen = collections.ChainMap(*(base.__dataclass_fields__ for base in bases))
    seen = {*vars(cls), *inspect.get_annotations(cls)}
    for base in bases:
        declared = inspect.get_annotations(base).keys() - seen
        for field in dataclasses.fields(base):
            if field.name in declared and field is not chosen[field.name]:
                cls.__annotations__[field.name] = field.type
                setattr(cls, field.name, copy.copy(field))
        seen |= declared


class Agent(Hyperparameters):
    """An algorithm, as immutable hyperparameters and pure functions that are written for one run.

    A subclass implements `init`, `act`, `explore` and `update`. The other methods are optional.
    Everything that changes during training belongs in the state, a dict of `Net`s.

    Float fields are traced, so the runs in a stack may differ in them. Any other field must be
    declared with `static`. Actions are in [-1, 1], or one-hot if they are discrete.

    With `--pixels` or `--keep_structure`, observations are not `(..., observation_dim)` but a tree
    of arrays with the leading axes `...`, whose uint8 leaves are images. `trunk` takes both forms.

    Attributes:
        optimizer: The optimiser of every network: the name of one of optax's, or a dict of its
            options, as in `{"kind": "sgd", "momentum": 0.9}`.
        weight_decay: The strength of decoupled weight decay, as in AdamW. None turns it off.
        observation_normalizer: "running" standardises observations by the mean and variance of all
            that the run has seen. The agent's methods get them already standardised.
        reward_normalizer: Divides each batch's rewards by the running deviation of the discounted
            return ("return_std"), or by enough more that the largest return so far is at most the
            agent's `max_value`, or 5 if it has none ("return_bound"). It needs a `discount`.
        random_shift: By how many pixels, at most, each image of a training batch is moved at
            random. Acting and held-out losses see images as they are.
        discrete: Class constant. Whether the agent takes discrete actions.
        needs_dataset: Class constant. Whether the agent stays close to its data, and so cannot
            learn online from scratch.
        needs_rewards: Class constant. Whether the agent reads rewards, and so cannot learn from
            demonstrations that have none.
        needs_next_actions: Class constant. Whether batches must have `next_actions`, the action
            that the data took after each transition.
        needs_family: Class constant. Whether the agent is a regressor from task parameters, which
            `jaxrl regress` trains.
        needs_pixels: Class constant. Whether the agent learns only from images.
        pretrained: Class constant. The nets that are trained only at the start. An intervention
            leaves them alone unless one of its patterns names them.
    """

    optimizer: Choice = static("adam")
    weight_decay: NonNegative | None = None
    observation_normalizer: Literal["running"] | None = static(None)
    reward_normalizer: Literal["return_std", "return_bound"] | None = static(None)
    random_shift: CountOrZero = static(0)

    discrete: ClassVar[bool] = False
    needs_dataset: ClassVar[bool] = False
    needs_rewards: ClassVar[bool] = True
    needs_next_actions: ClassVar[bool] = False
    needs_family: ClassVar[bool] = False
    needs_pixels: ClassVar[bool] = False
    pretrained: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        _keep_overridden_defaults(cls)
        # A class that is older than these fields may have a method or a constant of their name.
        for name in {*NORMALIZERS, "random_shift"} - inspect.get_annotations(cls).keys():
            member = getattr(cls, name, None)
            is_inherited = member is cls.__dataclass_fields__[name].default
            if not (is_inherited or isinstance(member, str | dataclasses.Field | None)):
                cls.__annotations__[name] = ClassVar[Any]  # which takes it out of the fields
        super().__init_subclass__()

    def init(self, key: Array, spec: Spec) -> State:
        """Creates the networks, with their targets and optimiser states.

        A reset calls this again with another key.

        Args:
            key: The random key for the initial weights.
            spec: The environment's observations and actions.

        Returns:
            The state, which maps names such as "actor" to `Net`s.
        """
        raise NotImplementedError

    def act(self, state: State, observations: Array) -> Array:
        """Chooses actions without noise, for evaluation.

        Args:
            state: The agent's networks.
            observations: `(..., observation_dim)`.

        Returns:
            Actions, `(..., action_dim)`.
        """
        raise NotImplementedError

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        """Chooses the actions with which to collect training data.

        Args:
            state: The agent's networks.
            observations: `(..., observation_dim)`.
            key: The random key for the exploration noise.

        Returns:
            Actions, `(..., action_dim)`.
        """
        raise NotImplementedError

    def exploring_at(self, step: Array, env: Array, envs: int) -> Self:
        """Lets exploration depend on the step and the environment, as a decaying ε does.

        Args:
            step: The step that is about to be taken, counted from 1.
            env: Which of the run's environments takes it, counted from 0.
            envs: How many environments the run has.

        Returns:
            The agent whose `explore` is called: by default this one, or else a copy from `replace`.
        """
        return self

    def step_of_held_noise(self, key: Array, step: Array) -> Array:
        """Lets exploration hold its noise, by using an earlier step's random key again.

        Args:
            key: A random key that is the same throughout the run.
            step: How many steps have been taken.

        Returns:
            The step whose key `explore` gets: by default `step` itself.
        """
        return step

    def after_step(self, state: State, step: Array) -> State:
        """Does work that is scheduled by steps and not by updates, such as copying a target.

        Args:
            state: The agent's networks, after the step's updates.
            step: The step that has just been taken, counted from 1.

        Returns:
            The new state. By default it is unchanged.
        """
        return state

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        """Trains the networks on one batch.

        Args:
            state: The agent's networks.
            batch: Transitions, each field `(batch_size, ...)`.
            key: The random key for this update.
            step: The number of updates before this one. It does not count environment steps.

        Returns:
            The new state, with the same structure and shapes, and a dict of scalars to log. The
            run stops if a metric whose name ends in `loss` is not finite.
        """
        raise NotImplementedError

    def augment_drawn_batch(self, batch: Batch, key: Array) -> Batch:
        """Changes a training batch before `update` gets it. By default it applies `random_shift`.

        Args:
            batch: Transitions, each field `(batch_size, ...)`.
            key: The random key that `update` gets too.

        Returns:
            A batch of the same shapes and types.
        """
        # An older agent may have a method or a traced float of this name.
        if not (isinstance(self.random_shift, int) and self.random_shift):
            return batch
        keys = (named_key(key, f"random_shift {number}") for number in itertools.count())
        return map_observations(
            lambda x: augmentation.random_shift(next(keys), x, self.random_shift), batch
        )

    def replay_window_steps(self) -> int:
        """Asks for the steps that follow each row of a batch, as a model of the dynamics may need.

        Returns:
            The length of `batch.window`, a `jaxrl.types.Window` that begins with the row itself.
            It may depend only on static fields. By default it is 0, and batches have no window.
        """
        return 0

    def value(self, state: State, observations: Array, actions: Array) -> Array | None:
        """Estimates Q(s, a), the return that the agent expects after each action.

        Args:
            state: The agent's networks.
            observations: `(..., observation_dim)`.
            actions: `(..., action_dim)`.

        Returns:
            Values, `(...)`, or None if the agent has no critic.
        """
        return None

    def run_other_layers(self, state: State, observations: Array, actions: Array) -> None:
        """Calls the layers that only a loss uses, so that diagnostics and ReDo can see them.

        It is needed only for layers within a net that `act` or `value` calls, such as the head of
        an auxiliary loss. Results are not used.

        Args:
            state: The agent's networks.
            observations: `(rows, observation_dim)`.
            actions: `(rows, action_dim)`.
        """

    def shape_rewards(self, rewards: Array) -> Array:
        """Converts the environment's rewards to those that the critic learns from.

        Evaluation uses this to compare `value` with real returns. A batch's rewards are not shaped,
        so a loss must call this itself. With a `reward_normalizer`, they are already divided.

        Args:
            rewards: The environment's rewards, `(...)`.

        Returns:
            The shaped rewards, `(...)`. By default they are unchanged.
        """
        return rewards

    def caveat(self, updates: int) -> str | None:
        """Checks, before training, whether the hyperparameters suit the length of the run.

        Args:
            updates: How many updates the agent will have made when the run ends.

        Returns:
            A warning to show to the user, or None.
        """
        return None

    def caveat_on_flags(self, flags: Any) -> str | None:
        """Checks, before online training, whether the flags suit the agent.

        Args:
            flags: An object with an attribute for each flag, such as `flags.batch_size`.

        Returns:
            A warning to show to the user, or None.
        """
        return None

    def measure(self, state: State, batch: Batch) -> Metrics:
        """Computes metrics that cost too much for every update. They cannot affect training.

        The training loop calls this only when it logs a row.

        Args:
            state: The agent's networks.
            batch: Transitions, each field `(batch_size, ...)`.

        Returns:
            A dict of scalars to log.
        """
        return {}

    def trunk(self, network: Choice, spec: Spec) -> Trunk:
        """Builds the hidden layers that a hyperparameter such as `actor_network` has chosen.

        Args:
            network: A name such as "mlp", a `module:Class`, or a dict of options.
            spec: The environment's spec, which says what form observations have.

        Returns:
            A `Trunk`. Its widths are the agent's `hidden_dims`, unless `network` has its own.
        """
        hidden_dims = getattr(self, "hidden_dims", ())
        return Trunk.create(network, hidden_dims, spec.grid_shape, spec=spec)

    def make_optimizer(self, learning_rate: Array) -> optax.GradientTransformation:
        """Builds the optimiser that `optimizer` and `weight_decay` describe.

        Args:
            learning_rate: A scalar, which may be traced.

        Returns:
            An optax optimiser, to pass to `Net.create` and `descend`.
        """
        return optimizers.make_optimizer(self.optimizer, learning_rate, self.weight_decay)
