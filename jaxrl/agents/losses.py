"""The parts of critics' losses that agents share. They all work with prioritized replay."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.networks import Net
from jaxrl.networks.categorical import Categorical, expectation
from jaxrl.networks.trees import joined
from jaxrl.types import Array, Batch, Metrics, weights_in

TD_ERRORS = "td_errors"


def mean_values(q: Array) -> Metrics:
    """Returns the mean Q-values of the first two critics, as the metrics `q1` and `q2`.

    Args:
        q: Values, `(num_critics, batch_size, ...)`.
    """
    return {f"q{number}": values.mean() for number, values in enumerate(q[:2], start=1)}


def mean_over_rows(losses: Array, errors: Array, batch: Any) -> tuple[Array, Metrics]:
    """Averages a critic's loss over the batch, in a way that supports `--prioritized`.

    With prioritized replay, the mean uses the batch's importance weights, and each row's absolute
    TD error becomes its new priority. Otherwise this is a plain mean.

    Args:
        losses: The loss of each row, `(batch_size,)`.
        errors: TD errors, `(..., batch_size)`. Their absolute values are averaged over any leading
            axes, such as one for the critics.
        batch: The batch that the losses were computed on.

    Returns:
        The scalar loss, and metrics that the caller must include in its own, because they carry
        the priorities.
    """
    if (weights := weights_in(batch)) is None:
        return losses.mean(), {}
    sizes = jnp.abs(errors).reshape(-1, len(losses)).mean(0)
    return (weights * losses).mean(), {TD_ERRORS: sizes}


def squared_error(q: Array, target: Array, batch: Batch) -> tuple[Array, Metrics]:
    """Computes the critics' squared TD error, with `mean_over_rows`.

    mean Σᵢ (Qᵢ - y)²

    Args:
        q: Values, `(num_critics, batch_size)`.
        target: The TD target y, `(batch_size,)`.
        batch: The batch that both were computed on.

    Returns:
        The scalar loss, and metrics that include the mean reward as `r`.
    """
    errors = q - target[None]
    loss, metrics = mean_over_rows((errors**2).sum(0), errors, batch)
    return loss, metrics | {"r": batch.rewards.mean()}


def on_joint_batch(
    critic: Net, batch: Batch, next_actions: Array
) -> tuple[Categorical, Categorical]:
    """Passes (s, a) and (s', a') as one batch through categorical critics and their targets.

    Both normalise by that whole batch, so the two halves share their statistics.

    Args:
        critic: The net that is being trained, from the state that its loss was given.
        batch: Transitions.
        next_actions: a', `(batch_size, action_dim)`.

    Returns:
        The online distributions for (s, a), and the targets' for (s', a'). Each has logits
        `(num_critics, batch_size, num_atoms)`.
    """
    observations = joined(batch.observations, batch.next_observations)
    actions = jnp.concatenate([batch.actions, next_actions])
    online, atoms = critic(observations, actions)
    target, _ = critic.apply_target_by_batch(observations, actions)
    size = len(next_actions)
    return Categorical(online[:, :size], atoms), Categorical(target[:, size:], atoms)


def soft_categorical_target(
    next_returns: Categorical, entropy_cost: Array, batch: Batch, discount: Array
) -> Array:
    """Computes the distribution of the soft TD target. No gradient passes through it.

    Each atom z moves to r + γ m (z - α log π(a'|s')), and is then projected back on the atoms.

    Args:
        next_returns: One distribution for each (s', a'), with logits `(batch_size, num_atoms)`.
        entropy_cost: α log π(a'|s'), `(batch_size,)`. Zeros give the plain TD target.
        batch: Transitions.
        discount: The scalar γ.

    Returns:
        The probability of each atom, `(batch_size, num_atoms)`.
    """
    soft = next_returns.atoms[None] - entropy_cost[:, None]
    moved = batch.rewards[:, None] + discount * batch.masks[:, None] * soft
    return jax.lax.stop_gradient(next_returns.projected(moved))


def cross_entropy(returns: Categorical, target: Array, batch: Batch) -> tuple[Array, Metrics]:
    """Computes categorical critics' cross-entropy to one target, with `mean_over_rows`.

    mean Σᵢ -Σ_z y(z) log pᵢ(z)

    The TD errors are the differences between the critics' means and the target's.

    Args:
        returns: The critics' distributions, with logits `(num_critics, batch_size, num_atoms)`.
        target: The target's probabilities y, `(batch_size, num_atoms)`.
        batch: The batch that both were computed on.

    Returns:
        The scalar loss, and metrics. They include `r`, `q1`, `q2` and `edge_mass`, the target's
        mean probability on the two outermost atoms, which is large if returns do not fit the atoms.
    """
    q = returns.mean()
    errors = q - expectation(target, returns.atoms)[None]
    loss, metrics = mean_over_rows(returns.cross_entropy(target).sum(0), errors, batch)
    edge_mass = (target[:, 0] + target[:, -1]).mean()
    return loss, metrics | mean_values(q) | {"r": batch.rewards.mean(), "edge_mass": edge_mass}
