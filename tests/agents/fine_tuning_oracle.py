"""The updates of ReBRAC, FQL and RLPD in float64 NumPy, with the helpers of oracle.py."""

import jax
import numpy as np

from jaxrl.streams import named_key
from tests.agents.offline_oracle import TWO, shaped
from tests.agents.oracle import adam, deterministic, follow, linear, squashed, trunk
from tests.agents.recipe_oracle import improve_policy


def relu(x):
    return np.maximum(x, 0)


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def layers(weights, net, head, inputs, order):
    """Applies two hidden layers and a head. In each, `order` lists activations and "norm"."""
    x = np.hstack(inputs)
    for index in range(2):
        x, norm = linear(weights, f"{net}/trunk/hidden_{index}", x), f"{net}/trunk/norm_{index}"
        for part in order:
            if part == "norm":
                x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6)
                x = x * weights[f"{norm}/scale"] + weights[f"{norm}/bias"]
            else:
                x = part(x)
    return linear(weights, f"{net}/{head}", x)


def values(weights, part, inputs, order, members=TWO):
    """Returns the critics' values, `(members, rows)`."""
    nets = (f"critic/{part}/{member}" for member in members)
    return np.array([layers(weights, net, "value", inputs, order)[:, 0] for net in nets])


def normal(key, like):
    return np.asarray(jax.random.normal(key, like.shape), float)


def rebrac(agent, weights, batch, key, step):
    s, a, order = batch.observations, batch.actions, (relu, "norm")
    actions = deterministic(weights, "actor/target", batch.next_observations)
    actions = np.clip(actions + np.clip(0.2 * normal(key, a), -0.5, 0.5), -1, 1)
    next_q = values(weights, "target", (batch.next_observations, actions), order).min(0)
    for row in np.flatnonzero(batch.next_action_known):
        next_q[row] -= agent.critic_bc_weight * sum((actions[row] - batch.next_actions[row]) ** 2)
    y = shaped(agent, batch).rewards + agent.discount * batch.masks * next_q

    def critic_loss():
        return ((values(weights, "params", (s, a), order) - y) ** 2).mean(1).sum()

    metrics = adam(weights, "critic", agent.critic_lr, critic_loss)
    if step % 2 == 1:
        return metrics

    def value_and_distance():
        actions = deterministic(weights, "actor/params", s)
        q = values(weights, "params", (s, actions), order).min(0)
        return q, np.linalg.norm(actions - a, axis=1)

    size = np.abs(value_and_distance()[0]).mean()

    def actor_loss():
        q, distance = value_and_distance()
        return np.mean(agent.actor_bc_weight * distance**2 - q / size)

    follow(weights, agent.tau)  # towards the new critics, but the old actor
    adam(weights, "actor", agent.actor_lr, actor_loss)
    return metrics


def fql(agent, weights, batch, key, step):
    """Each loss reads the weights of the other nets as they were before the update."""
    critic_key, flow_key, actor_key = jax.random.split(key, 3)
    start_key, time_key = jax.random.split(flow_key)
    old = {name: x.copy() for name, x in weights.items()}
    s, a, order = batch.observations, batch.actions, (gelu, "norm")

    def policy(weights, observations, z):
        return layers(weights, "actor/params", "action", (observations, z), [gelu])

    def velocity(weights, x, t):
        return layers(weights, "flow/params", "velocity", (s, x, t), [gelu])

    next_actions = np.clip(policy(old, batch.next_observations, normal(critic_key, a)), -1, 1)
    next_q = values(old, "target", (batch.next_observations, next_actions), order)
    next_q = getattr(np, agent.target_reduction)(next_q, axis=0)
    y = shaped(agent, batch).rewards + agent.discount * batch.masks * next_q
    start, t = normal(start_key, a), np.asarray(jax.random.uniform(time_key, (len(a), 1)), float)
    z = end = normal(actor_key, a)
    for time in np.linspace(0, 1, agent.flow_steps, endpoint=False):
        end = end + velocity(old, end, np.full_like(t, time)) / agent.flow_steps

    def policy_value(weights):
        return values(old, "params", (s, np.clip(policy(weights, s, z), -1, 1)), order).mean(0)

    size = np.abs(policy_value(old)).mean() if agent.normalize_q else 1

    def actor_loss():
        distance = np.mean((policy(weights, s, z) - np.clip(end, -1, 1)) ** 2)
        return agent.alpha * distance - policy_value(weights).mean() / size

    losses = {
        "critic": lambda: np.mean((values(weights, "params", (s, a), order) - y) ** 2),
        "flow": lambda: np.mean((velocity(weights, start + t * (a - start), t) - a + start) ** 2),
        "actor": actor_loss,
    }
    follow(weights, agent.tau)
    steps = [adam(weights, net, agent.learning_rate, loss) for net, loss in losses.items()]
    return {name: x for metrics in steps for name, x in metrics.items()}


def rlpd(agent, weights, batch, key, step):
    critic_key, actor_key = jax.random.split(key)
    s, members, order = batch.observations, ("q1", "q2", "q3"), ("norm", relu)

    def sample(observations, key):
        features = trunk(weights, "actor/params", observations)
        log_std = np.clip(linear(weights, "actor/params/log_std", features), -20, 2)
        return squashed(linear(weights, "actor/params/mean", features), np.exp(log_std), key)

    drawn = np.array(jax.random.permutation(named_key(critic_key, "critics"), 3))
    chosen = [members[i] for i in drawn[: agent.num_target_critics]]
    actions, log_probs = sample(batch.next_observations, critic_key)
    next_q = values(weights, "target", (batch.next_observations, actions), order, chosen).min(0)
    y = shaped(agent, batch).rewards + agent.discount * batch.masks * next_q
    if agent.backup_entropy:
        y -= agent.discount * batch.masks * np.exp(weights["temp/params/log_temp"]) * log_probs

    def every_value(actions):
        return values(weights, "params", (s, actions), order, members)

    metrics = adam(
        weights, "critic", agent.critic_lr, lambda: np.mean((every_value(batch.actions) - y) ** 2)
    )
    follow(weights, agent.tau)
    if step % 2 == 1:
        improve_policy(
            agent, weights, batch, lambda: sample(s, actor_key), lambda x: every_value(x).mean(0)
        )
    return metrics


UPDATES = {update.__name__: update for update in (rebrac, fql, rlpd)}
