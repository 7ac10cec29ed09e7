"""SAC, DDPG and TD3 in float64 NumPy, from the papers, with gradients by finite differences.

Only the Gaussian noise comes from JAX. A state is a dict of arrays under their checkpoint names.
"""

import jax
import numpy as np


def linear(weights, layer, x):
    return x @ weights[f"{layer}/kernel"] + weights[f"{layer}/bias"]


def trunk(weights, net, x):
    for layer in ("hidden_0", "hidden_1"):
        x = np.maximum(linear(weights, f"{net}/trunk/{layer}", x), 0)
    return x


def q(weights, net, observations, actions):
    return linear(weights, f"{net}/value", trunk(weights, net, np.hstack([observations, actions])))[
        :, 0
    ]


def gaussian_heads(weights, net, observations, least=-10):
    features = trunk(weights, net, observations)
    std = np.exp(
        least + (1 - least / 2) * (1 + np.tanh(linear(weights, f"{net}/log_std", features)))
    )
    return linear(weights, f"{net}/mean", features), std


def squashed_gaussian(weights, observations, key, net="actor/params", least=-10):
    return squashed(*gaussian_heads(weights, net, observations, least), key)


def squashed(mean, std, key):
    z = mean + std * np.asarray(jax.random.normal(key, mean.shape), float)
    density = np.exp(-0.5 * ((z - mean) / std) ** 2) / (std * np.sqrt(2 * np.pi))
    return np.tanh(z), np.log(density * np.cosh(z) ** 2).sum(1)


def deterministic(weights, net, observations):
    return np.tanh(linear(weights, f"{net}/action", trunk(weights, net, observations)))


def adam(weights, net, learning_rate, loss, b1=0.9, decay=0, prefix="0", eps=1e-8):
    """Changes `weights` by one step on `loss()`, which reads them. Returns the step's metrics."""
    metrics, gradients = {f"{net}_loss": loss()}, {}
    for name in [name for name in weights if name.startswith(f"{net}/params/")]:
        gradients[name] = np.zeros_like(weights[name])
        for index in np.ndindex(weights[name].shape):
            for shift, sign in ((1e-6, 1), (-2e-6, -1), (1e-6, 0)):
                weights[name][index] += shift
                gradients[name][index] += sign and sign * loss() / 2e-6
    weights[f"{net}/opt_state/{prefix}/count"] += 1
    count = weights[f"{net}/opt_state/{prefix}/count"][0]
    for name, gradient in gradients.items():
        mu, nu = (name.replace("params", f"opt_state/{prefix}/{moment}") for moment in ("mu", "nu"))
        weights[mu] = b1 * weights[mu] + (1 - b1) * gradient
        weights[nu] = 0.999 * weights[nu] + 0.001 * gradient**2
        mean, square = weights[mu] / (1 - b1**count), weights[nu] / (1 - 0.999**count)
        weights[name] *= 1 - learning_rate * decay * bool(gradient.ndim)
        weights[name] -= learning_rate * mean / (np.sqrt(square) + eps)
    return metrics | {f"{net}_gnorm": np.sqrt(sum((x**2).sum() for x in gradients.values()))}


def follow(weights, tau):
    for name in [name for name in weights if "/target/" in name]:
        weights[name] = tau * weights[name.replace("target", "params")] + (1 - tau) * weights[name]


def fit_critics(agent, weights, batch, members, next_value):
    y = batch.rewards + agent.discount * batch.masks * next_value

    def loss():
        values = (q(weights, f"critic/params/{x}", *batch[:2]) for x in members)
        return sum(np.mean((value - y) ** 2) for value in values)

    return adam(weights, "critic", agent.critic_lr, loss)


def smaller_q(weights, net, observations, actions):
    return np.minimum(*(q(weights, f"{net}/{x}", observations, actions) for x in ("q1", "q2")))


def sac(agent, weights, batch, key, step):
    critic_key, actor_key = jax.random.split(key)
    alpha = np.exp(weights["temp/params/log_temp"])
    actions, log_probs = squashed_gaussian(weights, batch.next_observations, critic_key)
    next_q = smaller_q(weights, "critic/target", batch.next_observations, actions)
    metrics = fit_critics(agent, weights, batch, ["q1", "q2"], next_q - alpha * log_probs)
    follow(weights, agent.tau)

    def actor_loss():
        actions, log_probs = squashed_gaussian(weights, batch.observations, actor_key)
        values = smaller_q(weights, "critic/params", batch.observations, actions)
        return np.mean(alpha * log_probs - values)

    entropy = -squashed_gaussian(weights, batch.observations, actor_key)[1].mean()
    metrics |= adam(weights, "actor", agent.actor_lr, actor_loss)
    metrics |= tune_temperature(agent, weights, batch, entropy)
    return metrics | {"entropy": entropy, "temperature": alpha}


def tune_temperature(agent, weights, batch, entropy, target_per_action=-0.5, **options):
    def loss():
        target = target_per_action * batch.actions.shape[1]
        return np.exp(weights["temp/params/log_temp"]) * (entropy - target)

    return adam(weights, "temp", agent.temp_lr, loss, **options)


def climb_first_critic(agent, weights, batch):
    def loss():
        actions = deterministic(weights, "actor/params", batch.observations)
        return -q(weights, "critic/params/q1", batch.observations, actions).mean()

    metrics = adam(weights, "actor", agent.actor_lr, loss)
    follow(weights, agent.tau)
    return metrics


def ddpg(agent, weights, batch, key, step):
    actions = deterministic(weights, "actor/target", batch.next_observations)
    next_q = q(weights, "critic/target/q1", batch.next_observations, actions)
    metrics = fit_critics(agent, weights, batch, ["q1"], next_q)
    return metrics | climb_first_critic(agent, weights, batch)


def td3_critics(agent, weights, batch, key):
    actions = deterministic(weights, "actor/target", batch.next_observations)
    noise = np.clip(0.2 * np.asarray(jax.random.normal(key, actions.shape), float), -0.5, 0.5)
    actions = np.clip(actions + noise, -1, 1)
    next_q = smaller_q(weights, "critic/target", batch.next_observations, actions)
    return fit_critics(agent, weights, batch, ["q1", "q2"], next_q)


def td3(agent, weights, batch, key, step):
    metrics = td3_critics(agent, weights, batch, key)
    if step % 2 == 1:
        climb_first_critic(agent, weights, batch)
    return metrics


def dqn(agent, weights, batch, key, step):
    def values(part, observations):
        features = trunk(weights, f"critic/{part}", observations)
        scores = linear(weights, f"critic/{part}/scores", features)
        if not agent.dueling:
            return scores
        return linear(weights, f"critic/{part}/value", features) + (scores.T - scores.mean(1)).T

    rows, next_q = np.arange(len(batch.rewards)), values("target", batch.next_observations)
    chosen = (values("params", batch.next_observations) if agent.double else next_q).argmax(1)
    y = batch.rewards + agent.discount * batch.masks * next_q[rows, chosen]
    y = y if agent.min_target is None else np.clip(y, agent.min_target, agent.max_target)

    def loss():
        u = abs(values("params", batch.observations)[rows, batch.actions.argmax(1)] - y)
        return np.mean(u**2 if agent.loss == "mse" else np.where(u < 1, u**2 / 2, u - 0.5))

    metrics = adam(weights, "critic", agent.critic_lr, loss)
    follow(weights, agent.tau or 0)
    return metrics


UPDATES = {"sac": sac, "oac": sac, "dqn": dqn, "ddpg": ddpg, "td3": td3}
