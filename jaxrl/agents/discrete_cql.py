"""Conservative Q-Learning for discrete actions (Kumar et al., 2020, arXiv:2006.04779).

In the equations, Q̄ is the target network, and m is `batch.masks`.
"""

from typing import ClassVar

import jax
import optax

from jaxrl.agents.shaping import ShapedRewards
from jaxrl.fields import Choice, Count, Fraction, NonNegative
from jaxrl.hyperparameters import static
from jaxrl.networks import ActionScores, Net, State, best_action, descend, move_targets
from jaxrl.networks.distributions import epsilon_greedy
from jaxrl.types import Array, Batch, Metrics, Spec


class DiscreteCQL(ShapedRewards):
    """Double DQN for offline data, with a penalty on the values of actions that the data lack.

    The state has one net, "critic", with a target.

    Attributes:
        critic_lr: The learning rate.
        hidden_dims: The widths of the hidden layers.
        critic_network: The hidden layers: a name, a `module:Class` or a dict of options.
        discount: The discount factor γ.
        tau: The fraction by which the target moves towards the critic in each update.
        conservative_weight: The weight w of the penalty.
        epsilon: The share of random actions when collecting data.
    """

    critic_lr: NonNegative = 3e-4
    hidden_dims: tuple[Count, ...] = static((256, 256))
    critic_network: Choice = static("mlp")
    discount: Fraction = 0.99
    tau: Fraction = 0.005
    conservative_weight: NonNegative = 1.0
    epsilon: Fraction = 0.05

    discrete: ClassVar[bool] = True
    needs_dataset: ClassVar[bool] = True

    def init(self, key: Array, spec: Spec) -> State:
        critic = ActionScores(self.trunk(self.critic_network, spec), spec.action_dim)
        optimizer, observation = self.make_optimizer(self.critic_lr), spec.blank_transition()[0]
        return {"critic": Net.create(critic, optimizer, key, observation, with_target=True)}

    def act(self, state: State, observations: Array) -> Array:
        return best_action(state["critic"](observations))

    def explore(self, state: State, observations: Array, key: Array) -> Array:
        return epsilon_greedy(self.act(state, observations), self.epsilon, key)

    def value(self, state: State, observations: Array, actions: Array) -> Array:
        return (state["critic"](observations) * actions).sum(-1)

    def critic_target(self, state: State, batch: Batch) -> Array:
        """Computes the double DQN target from the shaped rewards, `(batch_size,)`.

        y = r + γ m Q̄(s', argmax Q(s', ·))
        """
        next_actions = self.act(state, batch.next_observations)
        next_q = (state["critic"].apply_target(batch.next_observations) * next_actions).sum(-1)
        rewards = self.shape_rewards(batch.rewards)
        return rewards + self.discount * batch.masks * next_q

    def critic_loss(self, state: State, batch: Batch) -> tuple[Array, Metrics]:
        """Adds the conservative penalty to the TD loss.

        mean[Huber(Q(s, a) - y) + w (logsumexp Q(s, ·) - Q(s, a))]
        """
        target = jax.lax.stop_gradient(self.critic_target(state, batch))
        values = state["critic"](batch.observations)
        q = (values * batch.actions).sum(-1)
        td_loss = optax.huber_loss(q, target).mean()
        gap = (jax.nn.logsumexp(values, -1) - q).mean()
        metrics = {"td_loss": td_loss, "gap": gap, "q": q.mean(), "r": batch.rewards.mean()}
        return td_loss + self.conservative_weight * gap, metrics

    def update(self, state: State, batch: Batch, key: Array, step: Array) -> tuple[State, Metrics]:
        optimizer = self.make_optimizer(self.critic_lr)
        state, metrics = descend(state, "critic", optimizer, self.critic_loss, batch)
        return move_targets(state, self.tau), metrics
