"""DQN (Mnih et al., 2015), double (arXiv:1509.06461) and dueling (arXiv:1511.06581).

In the equations, Q̄ is the target network, and m is `batch.masks`.
"""

from typing import ClassVar, Literal, Self

import jax
import jax.numpy as jnp
import optax

from jaxrl.agents.base import Agent
from jaxrl.agents.losses import mean_over_rows
from jaxrl.fields import Choice, Count, Finite, Fraction, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import ActionScores, Net, State, best_action, descend, move_targets
from jaxrl.networks.distributions import epsilon_greedy
from jaxrl.types import Array, Batch, Metrics, Spec
from jaxrl.types.masks import legal_actions

LONE_EPSILON, APE_X_EPSILON = 0.05, 0.4
TARGET_PERIOD = 500


class DQN(Agent):
    """Deep Q-learning for discrete actions, with ε-greedy exploration.

    The state has one net, "critic", with a target.

    Attributes:
        critic_lr: The learning rate.
        hidden_dims: The widths of the hidden layers.
        critic_network: The hidden layers: a name, a `module:Class` or a dict of options.
        discount: The discount factor γ.
        double: Whether the online network chooses the TD target's action, as in double DQN.
        dueling: Whether the network predicts a state's value and the actions' advantages apart.
        loss: The loss on the TD error, "huber" or "mse".
        min_target: The lower bound at which the TD target is clipped. None means no bound.
        max_target: The upper bound at which the TD target is clipped. None means no bound.
        target_period: How many steps, not updates, pass between copies of the network to its
            target. None means 500, unless `tau` is given.
        tau: If given, the target moves by this fraction after every update, and is never copied.
        init_epsilon: The share ε of random actions at the start.
        epsilon: The final ε. None means 0.05, or 0.4 if a run has several environments.
        epsilon_steps: Over how many steps ε goes linearly from `init_epsilon` to `epsilon`.
        epsilon_spread: How much a run's environments differ in ε. As in Ape-X, environment i of n
            uses ε^(1 + epsilon_spread i / (n - 1)).
        action_mask: Whether acting and TD targets keep to the legal actions, whose mask then ends
            each observation. A launch turns None into True if the environment gives a mask,
            and the networks are new.
    """

    critic_lr: NonNegative = 3e-4
    hidden_dims: tuple[Count, ...] = static((256, 256))
    critic_network: Choice = static("mlp")
    discount: Fraction = 0.99
    double: bool = static(True)
    dueling: bool = static(True)
    loss: Literal["huber", "mse"] = static("huber")
    min_target: Finite | None = None
    max_target: Finite | None = None

    target_period: Count | None = static(None)
    tau: Fraction | None = None

    init_epsilon: Fraction = 1.0
    epsilon: Fraction | None = None
    epsilon_steps: NonNegative = 50_000.0
    epsilon_spread: NonNegative = 7.0

    action_mask: bool | None = static(None)

    discrete: ClassVar[bool] = True

    def init(self, key: Array, spec: Spec) -> State:
        critic = ActionScores(self.trunk(self.critic_network, spec), spec.action_dim, self.dueling)
        optimizer, observation = self.make_optimizer(self.critic_lr), spec.blank_transition()[0]
        return {"critic": Net.create(critic, optimizer, key, observation, with_target=True)}

    def act(self, state: State, observations: Array) -> Array:
        return self.best_legal_action(state["critic"](observations), observations)

    def best_legal_action(self, scores: Array, observations: Array) -> Array:
        """Picks the highest of `scores`, `(..., action_dim)`, that the mask allows, as one-hot."""
        if self.action_mask:
            scores = jnp.where(legal_actions(observations, scores.shape[-1]), scores, -jnp.inf)
        return best_action(scores)

    def exploring_at(self, step: Array, env: Array, envs: int) -> Self:
        """Returns a copy whose `epsilon` is the scheduled one for this step and environment."""
        default = LONE_EPSILON if envs == 1 else APE_X_EPSILON
        last = default if self.epsilon is None else self.epsilon
        progress = jnp.minimum(step / jnp.maximum(self.epsilon_steps, 1), 1)
        base = self.init_epsilon + progress * (last - self.init_epsilon)
        return self.replace(epsilon=base ** (1 + self.epsilon_spread * env / max(envs - 1, 1)))

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        epsilon = LONE_EPSILON if self.epsilon is None else self.epsilon
        greedy = self.act(state, observations)
        legal = legal_actions(observations, greedy.shape[-1]) if self.action_mask else None
        return epsilon_greedy(greedy, epsilon, key, legal)

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return (state["critic"](observations) * actions).sum(-1)

    def critic_target(self, state: State, batch: Batch) -> Array:
        """Computes the TD target, `(batch_size,)`.

        y = clip(r + γ m Q̄(s', a')), where a legal a' maximises Q if `double`, and Q̄ if not
        """
        next_q = state["critic"].apply_target(batch.next_observations)
        if self.double:
            chosen = self.act(state, batch.next_observations)
        else:
            chosen = self.best_legal_action(next_q, batch.next_observations)
        target = batch.rewards + self.discount * batch.masks * (next_q * chosen).sum(-1)
        return jnp.clip(target, self.min_target, self.max_target)

    def critic_loss(self, state: State, batch: Batch) -> tuple[Array, Metrics]:
        """Regresses the value of the action that was taken on the TD target.

        mean Huber(Q(s, a) - y), or mean (Q(s, a) - y)²
        """
        q = self.value(state, batch.observations, batch.actions)
        errors = q - jax.lax.stop_gradient(self.critic_target(state, batch))
        losses = optax.huber_loss(errors) if self.loss == "huber" else errors**2
        loss, metrics = mean_over_rows(losses, errors, batch)
        return loss, metrics | {"q": q.mean(), "r": batch.rewards.mean()}

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        optimizer = self.make_optimizer(self.critic_lr)
        state, metrics = descend(state, "critic", optimizer, self.critic_loss, batch)
        return state if self.tau is None else move_targets(state, self.tau), metrics

    def after_step(self, state: State, step: Array) -> State:
        """Copies the network to its target every `target_period` steps, unless `tau` is given."""
        if self.tau is not None:
            return state
        copied = {"critic": state["critic"].replace(target=state["critic"].params)}
        is_due = step % (self.target_period or TARGET_PERIOD) == 0
        return jax.lax.cond(is_due, lambda: state | copied, lambda: state)

    def mistake(self) -> str | None:
        if self.tau is not None and self.target_period is not None:
            return "Give either tau or target_period, and set the other to None."
        low, high = self.min_target, self.max_target
        if low is not None and high is not None and low >= high:
            return "min_target must be below max_target."
        return None
