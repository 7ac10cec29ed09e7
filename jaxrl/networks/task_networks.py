"""Networks from a task's parameters to that task's policy and Q-function."""

import math
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp

from jaxrl.networks.layers import dense, uniform
from jaxrl.networks.tree_inputs import TreeInputs
from jaxrl.types import Array

EmbeddingInit = Literal["uniform", "orthogonal", "uniform_kernels"]


class Perceptron(NamedTuple):
    """The weights of a network with one ReLU layer, for each task. Tasks may share the kernels."""

    first_kernel: Array  # ([tasks,] inputs, width)
    first_bias: Array  # (tasks, width)
    second_kernel: Array  # ([tasks,] width, outputs)
    second_bias: Array  # (tasks or 1, outputs)

    def __call__(self, inputs: Array) -> Array:
        """Maps `(tasks, rows, inputs)` to `(tasks, rows, outputs)`."""

        def linear(x: Array, kernel: Array, bias: Array) -> Array:
            subscripts = "tri,tio->tro" if kernel.ndim == 3 else "tri,io->tro"
            return jnp.einsum(subscripts, x, kernel) + bias[:, None]

        hidden = nn.relu(linear(inputs, self.first_kernel, self.first_bias))
        return linear(hidden, self.second_kernel, self.second_bias)


class Solution(NamedTuple):
    """A policy and a Q-function for each of several tasks."""

    policy: Perceptron
    critic: Perceptron

    def act(self, states: Array) -> Array:
        """Maps states `(tasks, rows, state_dim)` to actions `(tasks, rows, action_dim)`."""
        return jnp.tanh(self.policy(states))

    def value(self, states: Array, actions: Array) -> Array:
        """Maps states and actions, each `(tasks, rows, dim)`, to Q-values `(tasks, rows)`."""
        return self.critic(jnp.concatenate([states, actions], -1)).squeeze(-1)


class Embedding(nn.Module):
    """Embeds task parameters `(tasks, task_dim)` as `(tasks, widths[-1])`.

    Each width adds a linear layer and two residual blocks, x + W₂ relu(W₁ relu(x)).

    Attributes:
        widths: The width of each stage.
        initial_weights: How the layers start, as in `HyperZero.embedding_init`.
    """

    widths: tuple[int, ...]
    initial_weights: EmbeddingInit = "uniform"

    @nn.compact
    def __call__(self, x: Array) -> Array:
        def linear(x: Array, width: int, name: str) -> Array:
            if self.initial_weights == "orthogonal":
                return dense(width, name, gain=1.0)(x)
            bound = 1 / math.sqrt(x.shape[-1])
            biases = uniform(bound) if self.initial_weights == "uniform" else nn.initializers.zeros
            return nn.Dense(width, kernel_init=uniform(bound / 2), bias_init=biases, name=name)(x)

        for stage, width in enumerate(self.widths):
            x = linear(x, width, f"stage_{stage}")
            for block in (f"block_{stage}a", f"block_{stage}b"):
                x += linear(
                    nn.relu(linear(nn.relu(x), width, f"{block}_in")), width, f"{block}_out"
                )
        return x


class TaskNetwork(nn.Module):
    """Maps task parameters `(tasks, task_dim)` to a `Solution` for those tasks.

    Attributes:
        task_dim: The number of task parameters.
        state_dim: The size of an observation without them.
        action_dim: The number of action dimensions.
        embedding_dims: The widths of the `Embedding`.
        width: The width of the hidden layer in the policy and in the Q-function.
        generates_weights: Whether this is a hypernetwork, which computes all their weights from the
            embedding. If not, the tasks share the weights and the embedding is an input.
        embedding_init: How the embedding's layers start.
    """

    task_dim: int
    state_dim: int
    action_dim: int
    embedding_dims: tuple[int, ...]
    width: int
    generates_weights: bool
    embedding_init: EmbeddingInit = "uniform"

    @nn.compact
    def __call__(self, tasks: Array) -> Solution:
        embedded = Embedding(self.embedding_dims, self.embedding_init, name="embedding")(tasks)
        make = self._generated if self.generates_weights else self._conditioned
        policy = make("policy", embedded, self.state_dim, self.action_dim)
        return Solution(policy, make("critic", embedded, self.state_dim + self.action_dim, 1))

    def _generated(self, name: str, embedded: Array, inputs: int, outputs: int) -> Perceptron:
        shapes = ((inputs, self.width), (self.width,), (self.width, outputs), (outputs,))
        heads = zip(Perceptron._fields, shapes, (0.05, 0.05, 0.008, 0.008), strict=True)
        weights = []
        for part, shape, bound in heads:
            head = nn.Dense(math.prod(shape), kernel_init=uniform(bound), name=f"{name}_{part}")
            weights.append(head(embedded).reshape(-1, *shape))
        return Perceptron(*weights)

    def _conditioned(self, name: str, embedded: Array, inputs: int, outputs: int) -> Perceptron:
        """Feeds the embedding in as a bias of the first layer, since it is the same in all rows."""
        orthogonal = nn.initializers.orthogonal()
        return Perceptron(
            self.param(f"{name}_first_kernel", orthogonal, (inputs, self.width)),
            dense(self.width, f"{name}_first_bias", gain=1.0)(embedded),
            self.param(f"{name}_second_kernel", orthogonal, (self.width, outputs)),
            self.param(f"{name}_second_bias", nn.initializers.zeros, (1, outputs)),
        )


class TaskAndState(nn.Module):
    """Maps a regressor's tree of observations to vectors `(..., task_dim + state_dim)`.

    The tree is a dict of the task's parameters, each `(...)`, and of "observation".

    Attributes:
        to_state: Converts the environment's own tree to a vector.
    """

    to_state: TreeInputs

    @nn.compact
    def __call__(self, observations: dict[str, Any]) -> Array:
        task = [x[..., None] for name, x in sorted(observations.items()) if name != "observation"]
        return jnp.concatenate([*task, *self.to_state(observations["observation"])], -1)


class TreeTaskNetwork(nn.Module):
    """A `TaskNetwork` behind one encoder, which all tasks share and no hypernetwork generates.

    Attributes:
        shared: The encoder.
        heads: The network from a task's parameters to its `Solution`.
    """

    shared: TaskAndState
    heads: TaskNetwork

    @property
    def task_dim(self) -> int:
        return self.heads.task_dim

    def __call__(self, tasks: Array, example: Any = None) -> Solution:
        """Returns the `Solution` for `(tasks, task_dim)`. An `example` initialises the encoder."""
        if example is not None:
            self.encode(example)
        return self.heads(tasks)

    def encode(self, observations: dict[str, Any]) -> Array:
        return self.shared(observations)
