"""HyperZero (Rezaei-Shoshtari et al., 2023, arXiv:2211.15457), and its conditioned MLP.

Both regress the experts' actions and values on the parameters of their tasks. A batch is a
`TaskBatch` of `(tasks, rows, ...)`, and every observation begins with its task's parameters. With
frames, it is a dict of those and of "observation", which an encoder turns into such a vector.
"""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxrl.agents.base import Agent
from jaxrl.fields import Choice, Count, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import Net, State, descend
from jaxrl.networks.task_networks import EmbeddingInit, TaskAndState, TaskNetwork, TreeTaskNetwork
from jaxrl.networks.tree_inputs import TreeInputs
from jaxrl.types import Array, Metrics, Spec, TaskBatch
from jaxrl.types.windows import map_observations


class HyperZero(Agent):
    """HyperZero: a hypernetwork that generates a policy and a Q-function from task parameters.

    The state has one net, "regressor".

    Attributes:
        learning_rate: The learning rate.
        embedding_dims: The width of each residual stage that embeds the task parameters.
        width: The width of the one hidden layer in the policy and in the Q-function.
        value_weight: The weight w of the loss on the experts' values.
        td_weight: The weight w' of the TD loss.
        embedding_init: How the embedding starts, for layers of n inputs. "uniform" draws kernels
            within ±1/(2√n) and biases within ±1/√n. "uniform_kernels" and "orthogonal" have zero
            biases, so that the first embedding is proportional to the task's parameters.
        encoder: For a family with images, the layers that all tasks share, chosen as a network's
            option "encoder" is: `{"channels": (32, 64), "features": 50}`. None is the default one.
    """

    learning_rate: NonNegative = 1e-4
    embedding_dims: tuple[Count, ...] = static((64, 128, 256))
    width: Count = static(256)
    value_weight: NonNegative = 0.01
    td_weight: NonNegative = 0.01
    embedding_init: EmbeddingInit = static("uniform")
    encoder: Choice | None = static(None)

    needs_family: ClassVar[bool] = True
    generates_weights: ClassVar[bool] = True

    def init(self, key: Array, spec: Spec) -> State:
        own = _without_task(spec)
        task_dim = spec.observation_dim - own.observation_dim
        example, task = spec.blank_transition().observations, jnp.zeros((1, task_dim))
        optimizer = self.make_optimizer(self.learning_rate)
        to_state = TreeInputs.create(own, "regressor", TaskNetwork, self.encoder)
        if to_state is None:
            heads = self._heads(task_dim, own.observation_dim, spec)
            return {"regressor": Net.create(heads, optimizer, key, task)}
        shared = TaskAndState(to_state)
        (size,) = jax.eval_shape(shared.init_with_output, key, example)[0].shape
        module = TreeTaskNetwork(shared, self._heads(task_dim, size - task_dim, spec))
        return {"regressor": Net.create(module, optimizer, key, task, example)}

    def act(self, state: State, observations: Array) -> Array:
        observations = self._encoded(state, observations)
        rows = observations.reshape(-1, 1, observations.shape[-1])
        tasks, states = self._parted(state, rows)
        return state["regressor"](tasks).act(states).reshape(*observations.shape[:-1], -1)

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        return self.act(state, observations)

    def losses(self, state: State, batch: TaskBatch) -> tuple[Array, Metrics]:
        """Fits the policy to the experts' actions a, and the Q-function to their values q.

        mean (π(s) - a)² + w mean (Q(s, a) - q)² + w' mean (r + γ m Q(s', sg π(s')) - q)²

        γ m is `batch.discounts`, and sg stops the gradient. Since q is given, the last term trains
        Q at the next state.
        """
        batch = self._encoded_batch(state, batch)
        tasks, states = self._parted(state, batch.observations)
        solution = state["regressor"](tasks)
        _, following = self._parted(state, batch.next_observations)
        next_q = solution.value(following, jax.lax.stop_gradient(solution.act(following)))
        errors = {
            "action_loss": solution.act(states) - batch.actions,
            "value_loss": solution.value(states, batch.actions) - batch.values,
            "td_loss": batch.rewards + batch.discounts * next_q - batch.values,
        }
        action, value, td = ((error**2).mean() for error in errors.values())
        total = action + self.value_weight * value + self.td_weight * td
        return total, dict(zip(errors, (action, value, td), strict=True))

    def training_loss(self, state: State, batch: TaskBatch) -> tuple[Array, Metrics]:
        """Returns the loss that `update` minimises, which is `losses` unless a subclass differs."""
        return self.losses(state, batch)

    def update(self, state: State, batch: Any, key: Array, step: Array) -> tuple[State, Metrics]:
        optimizer = self.make_optimizer(self.learning_rate)
        return descend(state, "regressor", optimizer, self.training_loss, batch)

    def _heads(self, task_dim: int, state_dim: int, spec: Spec) -> TaskNetwork:
        sizes = (task_dim, state_dim, spec.action_dim, self.embedding_dims, self.width)
        return TaskNetwork(*sizes, self.generates_weights, self.embedding_init)

    def _encoded(self, state: State, observations: Any) -> Array:
        """Returns observations as vectors that begin with the task. Vectors stay as they are."""
        if not isinstance(observations, dict):
            return observations
        net = state["regressor"]
        return net.module.apply({"params": net.params}, observations, method="encode")

    def _encoded_batch(self, state: State, batch: TaskBatch) -> TaskBatch:
        return map_observations(lambda x: self._encoded(state, x), batch)

    def _parted(self, state: State, observations: Array) -> tuple[Array, Array]:
        """Splits `(tasks, rows, dim)` into task parameters `(tasks, task_dim)` and the states."""
        task_dim = state["regressor"].module.task_dim
        return observations[:, 0, :task_dim], observations[..., task_dim:]


def _without_task(spec: Spec) -> Spec:
    """Returns the environment's own spec, from a regressor's."""
    parts = spec.observation_parts
    if not spec.frames:
        return dataclasses.replace(spec, observation_parts=parts[-1:])
    own = tuple(x._replace(path=x.path[1:]) for x in parts if x.path[0] == "observation")
    images = tuple(place - (len(parts) - len(own)) for place in spec.frames.images)
    frames = spec.frames._replace(images=images)
    return dataclasses.replace(spec, observation_parts=own, frames=frames, normalization=None)


class ConditionedMLP(HyperZero):
    """`HyperZero`'s baseline: a policy and a Q-function that take the embedded task as an input.

    The hyperparameters and the losses are HyperZero's, but the embedding starts orthogonal.
    """

    embedding_init: EmbeddingInit = static("orthogonal")

    generates_weights: ClassVar[bool] = False
