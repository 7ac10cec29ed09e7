"""The updates of REDQ, CrossQ and BRO in float64 NumPy, with the helpers of oracle.py."""

import functools

import jax
import numpy as np

from jaxrl.streams import named_key
from tests.agents.oracle import (
    adam,
    fit_critics,
    follow,
    gaussian_heads,
    linear,
    q,
    squashed,
    squashed_gaussian,
    trunk,
    tune_temperature,
)

TWO = ("q1", "q2")


def improve_policy(agent, weights, batch, sample, value, for_temp=(), **options):
    """Updates the actor and the temperature.

    `sample()` returns actions and their log-densities. The actor maximises `value(actions)`.
    `for_temp` has the options that hold for the temperature alone.
    """
    alpha, entropy = np.exp(weights["temp/params/log_temp"]), -sample()[1].mean()

    def loss():
        actions, log_probs = sample()
        return np.mean(alpha * log_probs - value(actions))

    metrics = adam(weights, "actor", agent.actor_lr, loss, **options)
    return metrics | tune_temperature(agent, weights, batch, entropy, **options | dict(for_temp))


def redq(agent, weights, batch, key, step):
    critic_key, actor_key = jax.random.split(key)
    members, alpha = ("q1", "q2", "q3"), np.exp(weights["temp/params/log_temp"])
    chosen = np.array(jax.random.permutation(named_key(critic_key, "critics"), 3))[:2]
    actions, log_probs = squashed_gaussian(weights, batch.next_observations, critic_key)
    next_q = [
        q(weights, f"critic/target/q{i + 1}", batch.next_observations, actions) for i in chosen
    ]
    metrics = fit_critics(agent, weights, batch, members, np.min(next_q, 0) - alpha * log_probs)
    follow(weights, agent.tau)

    def value(actions):
        return (
            sum(q(weights, f"critic/params/{x}", batch.observations, actions) for x in members) / 3
        )

    if step % 2 == 1:
        improve_policy(
            agent, weights, batch, lambda: squashed_gaussian(weights, batch[0], actor_key), value
        )
    return metrics


def normalized_trunk(weights, net, x, seen=None):
    """Applies a trunk with its running statistics, or with the batch's, which go into `seen`."""
    for layer, norm in ((None, "input_norm"), ("hidden_0", "norm_0"), ("hidden_1", "norm_1")):
        x = np.maximum(linear(weights, f"{net}/trunk/{layer}", x), 0) if layer else x
        running = f"{net}/trunk/{norm}".replace("params", "statistics")
        mean, var = weights[f"{running}/mean"], weights[f"{running}/var"]
        if seen is not None:
            mean, var = seen[running] = x.mean(0), x.var(0)
        scale, bias = (weights[f"{net}/trunk/{norm}/{name}"] for name in ("scale", "bias"))
        x = (x - mean) / np.sqrt(var + 1e-3) * scale + bias
    return x


def remember(weights, seen):
    for running, (mean, var) in seen.items():
        weights[f"{running}/mean"] = 0.99 * weights[f"{running}/mean"] + 0.01 * mean
        weights[f"{running}/var"] = 0.99 * weights[f"{running}/var"] + 0.01 * var
        weights[f"{running}/count"] += 1


def crossq(agent, weights, batch, key, step):
    def sample(observations, key, seen=None):
        features = normalized_trunk(weights, "actor/params", observations, seen)
        log_std = np.clip(linear(weights, "actor/params/log_std", features), -20, 2)
        return squashed(linear(weights, "actor/params/mean", features), np.exp(log_std), key)

    def values(inputs, seen=None):
        nets = (f"critic/params/{member}" for member in TWO)
        heads = (
            linear(weights, f"{x}/value", normalized_trunk(weights, x, inputs, seen)) for x in nets
        )
        return np.hstack(list(heads)).T

    critic_key, actor_key = jax.random.split(key)
    actions, log_probs = sample(batch.next_observations, critic_key)
    both = np.vstack([np.hstack(batch[:2]), np.hstack([batch.next_observations, actions])])
    rows, seen = len(actions), {}
    soft = values(both, seen)[:, rows:].min(0) - np.exp(weights["temp/params/log_temp"]) * log_probs
    y = batch.rewards + agent.discount * batch.masks * soft

    def loss():
        return ((values(both, {})[:, :rows] - y) ** 2).mean(1).sum()

    metrics = adam(weights, "critic", agent.critic_lr, loss, b1=0.5)
    remember(weights, seen)
    if step % 3 == 2:
        sample(batch.observations, actor_key, seen := {})
        improve_policy(
            agent,
            weights,
            batch,
            lambda: sample(batch.observations, actor_key, {}),
            lambda actions: values(np.hstack([batch.observations, actions])).min(0),
            for_temp={"b1": 0.9, "target_per_action": -1},
            b1=0.5,
        )
        remember(weights, seen)
    return metrics


def bro(agent, weights, batch, key, step, scalars_b1=0.5, compares_means=False):
    def quantiles(part, observations, actions):
        nets, inputs = [f"critic/{part}/{x}" for x in TWO], np.hstack([observations, actions])
        return np.array([linear(weights, f"{x}/value", trunk(weights, x, inputs)) for x in nets])

    def bounded(name):
        return np.exp(-10 + 17.5 * (1 + np.tanh(weights[f"{name}/params/raw"])) / 2)

    critic_key, policy_key = jax.random.split(key)
    actor_key, explorer_key = jax.random.split(policy_key)
    options, count = {"decay": agent.weight_decay, "prefix": "0/0"}, agent.num_quantiles
    actions, log_probs = squashed_gaussian(weights, batch.next_observations, critic_key)
    soft = quantiles("target", batch.next_observations, actions).mean(0).T
    soft -= np.exp(weights["temp/params/log_temp"]) * log_probs
    y = (batch.rewards + agent.discount * batch.masks * soft).T

    def critic_loss():
        total = 0
        for member in quantiles("params", *batch[:2]):
            for k in range(count):
                u, level = y - member[:, [k]], (2 * k + 1) / (2 * count)
                huber = np.where(abs(u) <= 1, u**2 / 2, abs(u) - 0.5)
                total += (np.where(u < 0, 1 - level, level) * huber).mean()
        return total

    metrics = adam(weights, "critic", agent.critic_lr, critic_loss, **options)
    follow(weights, agent.tau)
    metrics |= improve_policy(
        agent,
        weights,
        batch,
        lambda: squashed_gaussian(weights, batch.observations, actor_key),
        lambda actions: quantiles("params", batch.observations, actions).mean((0, 2)),
        for_temp={"b1": scalars_b1},
        **options,
    )
    mean, std = gaussian_heads(weights, "actor/params", batch.observations)

    def explorer():
        features = trunk(weights, "explorer/params", np.hstack([batch.observations, mean]))
        shifted = mean + linear(weights, "explorer/params/shift", features)
        kl = np.log(std / std) + (std**2 + (shifted - mean) ** 2) / (2 * std**2) - 0.5
        return squashed(shifted, 0.75 * std, explorer_key)[0], kl.sum(1)

    def explorer_loss():
        actions, kl = explorer()
        q1, q2 = quantiles("params", batch.observations, actions)
        gap = abs(q1.mean(1) - q2.mean(1)) if compares_means else abs(q1 - q2).mean(1)
        upper_bound = (q1 + q2).mean(1) / 2 + bounded("optimism") * gap / 2
        return np.mean(bounded("kl_weight") * kl - upper_bound)

    excess, rate = explorer()[1].mean() / 2 - 0.05, agent.adaptation_lr
    metrics |= adam(weights, "explorer", agent.actor_lr, explorer_loss, **options)
    options["b1"] = scalars_b1
    metrics |= adam(weights, "optimism", rate, lambda: bounded("optimism") * excess, **options)
    return metrics | adam(
        weights, "kl_weight", rate, lambda: -bounded("kl_weight") * excess, **options
    )


UPDATES = {"sac-redq": redq, "crossq": crossq, "bro": bro}
UPDATES["bro-means"] = functools.partial(bro, scalars_b1=0.9, compares_means=True)
