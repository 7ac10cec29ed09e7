"""Second-order MAML (Finn et al., 2017, arXiv:1703.03400) on HyperZero's conditioned MLP."""

import jax
import jax.numpy as jnp

from jaxrl.agents.hyperzero import ConditionedMLP
from jaxrl.fields import Count, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import State
from jaxrl.types import Array, Metrics, TaskBatch


class MAML(ConditionedMLP):
    """MAML: a `ConditionedMLP` that is trained to adapt to a task in a few gradient steps.

    An encoder of images is not adapted. It learns from the losses that remain after adapting.

    Attributes:
        inner_steps: How many steps of plain gradient descent adapt the network to one task.
        inner_lr: The learning rate of those steps.
    """

    inner_steps: Count = static(5)
    inner_lr: NonNegative = 0.01

    def adapted(self, state: State, support: TaskBatch) -> State:
        """Adapts the network to one task, by `inner_steps` of gradient descent on `losses`.

        Args:
            state: The agent's networks.
            support: An expert's transitions on that task, each field `(1, rows, ...)`.

        Returns:
            The adapted state. Gradients flow through it to the original weights.
        """
        support = self._encoded_batch(state, support)

        def at(params: Array) -> State:
            return {"regressor": state["regressor"].replace(params=params)}

        def step(params: Array, _: None) -> tuple[Array, None]:
            grads = jax.grad(lambda params: self.losses(at(params), support)[0])(params)
            return jax.tree.map(lambda x, grad: x - self.inner_lr * grad, params, grads), None

        return at(jax.lax.scan(step, state["regressor"].params, length=self.inner_steps)[0])

    def training_loss(self, state: State, batch: TaskBatch) -> tuple[Array, Metrics]:
        """Adapts to the first half of each task's rows, and averages the losses on the rest."""
        batch = self._encoded_batch(state, batch)
        half = batch.rewards.shape[1] // 2

        def of_task(rows: TaskBatch) -> tuple[Array, Metrics]:
            support = TaskBatch(*(x[None, :half] for x in rows))
            adapted = self.adapted(state, support)
            return self.losses(adapted, TaskBatch(*(x[None, half:] for x in rows)))

        loss, metrics = jax.tree.map(jnp.mean, jax.vmap(of_task)(batch))
        return loss, metrics
