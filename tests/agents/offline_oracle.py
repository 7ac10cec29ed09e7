"""The offline agents' updates in float64 NumPy, with the helpers of oracle.py.

Whatever a loss must not be differentiated through is computed before the loss, so it stays fixed.
"""

import jax
import numpy as np
from scipy import special, stats

from tests.agents.oracle import (
    adam,
    deterministic,
    fit_critics,
    follow,
    gaussian_heads,
    linear,
    q,
    smaller_q,
    squashed_gaussian,
    td3_critics,
    trunk,
)

TWO = ("q1", "q2")


def tanh_log_density(log_density, actions):
    """Converts a log-density before the tanh into the action's, by the change of variables."""
    actions = np.clip(np.asarray(actions, float), -0.999, 0.999)
    return log_density(np.arctanh(actions)) - np.log(1 - actions**2).sum(-1)


def actor_log_prob(weights, observations, actions, least=-10):
    mean, std = gaussian_heads(weights, "actor/params", observations, least)
    return tanh_log_density(lambda z: stats.norm.logpdf(z, mean, std).sum(1), actions)


def many_samples(weights, observations, key, count, least=-10):
    """Returns sampled actions `(count, rows, action_dim)`, and their log-densities."""
    actions, log_probs = squashed_gaussian(
        weights, np.tile(observations, (count, 1)), key, least=least
    )
    return actions.reshape(count, len(observations), -1), log_probs.reshape(count, -1)


def scores(weights, net, observations):
    return linear(weights, f"{net}/scores", trunk(weights, net, observations))


class Mixture:
    def __init__(self, weights, net, observations, groups, modes, least):
        features, shape = trunk(weights, net, observations), (len(observations), groups, modes)
        self.logits = linear(weights, f"{net}/logits", features).reshape(shape)
        self.mean = linear(weights, f"{net}/mean", features).reshape(*shape, -1)
        log_std = linear(weights, f"{net}/log_std", features).reshape(*shape, -1)
        self.std = np.exp(np.clip(log_std, least, 2))

    def before_tanh(self, z):
        z = z.reshape(*self.logits.shape[:2], 1, -1)
        densities = np.exp(-0.5 * ((z - self.mean) / self.std) ** 2) / self.std / np.sqrt(2 * np.pi)
        return np.log((special.softmax(self.logits, 2) * densities.prod(3)).sum(2)).sum(1)

    def log_prob(self, actions):
        return tanh_log_density(self.before_tanh, actions)

    def entropy(self, gumbel, noise):
        chosen = np.eye(self.logits.shape[2])[(self.logits + gumbel).argmax(2)][..., None]
        mean, std = ((x * chosen).sum(2).reshape(noise.shape) for x in (self.mean, self.std))
        z = mean + std * noise
        return -np.mean(self.before_tanh(z) + 2 * np.log(np.cosh(z)).sum(1))


def shaped(agent, batch):
    return batch._replace(rewards=agent.reward_scale * batch.rewards + agent.reward_bias)


def td3_bc(agent, weights, batch, key, step):
    metrics = td3_critics(agent, weights, shaped(agent, batch), key)
    if step % 2 == 0:
        return metrics

    def value_and_actions():
        actions = deterministic(weights, "actor/params", batch.observations)
        return q(weights, "critic/params/q1", batch.observations, actions), actions

    scale = 2.5 / np.abs(value_and_actions()[0]).mean()

    def loss():
        values, actions = value_and_actions()
        return -scale * values.mean() + np.mean((actions - batch.actions) ** 2)

    adam(weights, "actor", agent.actor_lr, loss)
    follow(weights, agent.tau)
    return metrics


def tune_temperature(agent, weights, net, entropy, learning_rate):
    target = -2  # minus the number of action dimensions
    return adam(
        weights,
        net,
        learning_rate,
        lambda: np.exp(weights[f"{net}/params/log_temp"]) * (entropy - target),
    )


def cql_targets(agent, weights, batch, key, alpha):
    count = agent.num_samples if agent.max_backup else 1
    actions, log_probs = many_samples(weights, batch.next_observations, key, count)
    values = [smaller_q(weights, "critic/target", batch.next_observations, x) for x in actions]
    next_value = np.max(values, 0) - (alpha * log_probs[0] if agent.backup_entropy else 0)
    return shaped(agent, batch).rewards + agent.discount * batch.masks * next_value


def cql(agent, weights, batch, key, step):
    critic_key, actor_key = jax.random.split(key)
    target_key, proposal_key = jax.random.split(critic_key)
    uniform_key, here_key, next_key = jax.random.split(proposal_key, 3)
    s, count, heat = batch.observations, agent.num_samples, agent.softmax_temperature
    alpha = np.exp(weights["temp/params/log_temp"])
    y = cql_targets(agent, weights, batch, target_key, alpha)
    uniform = jax.random.uniform(uniform_key, (count, *batch.actions.shape), minval=-1, maxval=1)
    proposals = [
        *((np.asarray(x, float), np.log(1 / 4)) for x in uniform),
        *zip(*many_samples(weights, s, here_key, count), strict=True),
        *zip(*many_samples(weights, batch.next_observations, next_key, count), strict=True),
    ]

    def gap(member):
        net = f"critic/params/{member}"
        data = q(weights, net, s, batch.actions)
        if agent.variant == "kl":
            values = [q(weights, net, s, actions) for actions, _ in proposals] + [data]
        else:
            values = [q(weights, net, s, actions) - log_prob for actions, log_prob in proposals]
        return np.mean(heat * np.log(np.exp(np.array(values) / heat).sum(0)) - data)

    def penalty(gap):
        if agent.lagrange_threshold is None:
            return agent.conservative_weight * gap
        multiplier = np.exp(weights["lagrange/params/log_temp"])
        return multiplier * agent.conservative_weight * (gap - agent.lagrange_threshold)

    def critic_loss():
        errors = (q(weights, f"critic/params/{x}", s, batch.actions) - y for x in TWO)
        return sum(np.mean(x**2) for x in errors) + sum(penalty(gap(x)) for x in TWO)

    def actor_loss():
        actions, log_probs = squashed_gaussian(weights, s, actor_key)
        if step < agent.bc_warmup_steps:
            return np.mean(alpha * log_probs - actor_log_prob(weights, s, batch.actions))
        return np.mean(alpha * log_probs - smaller_q(weights, "critic/params", s, actions))

    gaps = [gap(x) for x in TWO]
    metrics = adam(weights, "critic", agent.critic_lr, critic_loss) | {"gap": np.mean(gaps)}
    follow(weights, agent.tau)
    entropy = -squashed_gaussian(weights, s, actor_key)[1].mean()
    metrics |= adam(weights, "actor", agent.actor_lr, actor_loss)
    if agent.tune_temperature:
        metrics |= tune_temperature(agent, weights, "temp", entropy, agent.temp_lr)
    else:
        adam(weights, "temp", agent.temp_lr, lambda: 0)
    if agent.lagrange_threshold is not None:
        metrics |= adam(
            weights, "lagrange", agent.critic_lr, lambda: -np.mean([penalty(x) for x in gaps])
        )
    return metrics


def discrete_cql(agent, weights, batch, key, step):
    rows, taken = np.arange(len(batch.rewards)), batch.actions.argmax(1)
    best = scores(weights, "critic/params", batch.next_observations).argmax(1)
    next_q = scores(weights, "critic/target", batch.next_observations)[rows, best]
    y = shaped(agent, batch).rewards + agent.discount * batch.masks * next_q

    def loss():
        values = scores(weights, "critic/params", batch.observations)
        gaps = np.log(np.exp(values).sum(1)) - values[rows, taken]
        return np.mean(special.huber(1, values[rows, taken] - y) + agent.conservative_weight * gaps)

    metrics = adam(weights, "critic", agent.critic_lr, loss)
    follow(weights, agent.tau)
    return metrics


def bc(agent, weights, batch, key, step):
    s, a = batch[:2]
    losses = {
        "mse": lambda: np.mean((deterministic(weights, "actor/params", s) - a) ** 2),
        "gaussian": lambda: -actor_log_prob(weights, s, a, -2).mean(),
        "mixture": lambda: -Mixture(weights, "actor/params", s, 1, 3, -2).log_prob(a).mean(),
    }
    return adam(weights, "actor", agent.actor_lr, losses[agent.loss])


def discrete_bc(agent, weights, batch, key, step):
    def loss():
        chances = special.softmax(scores(weights, "actor/params", batch.observations), 1)
        return -np.log(chances[batch.actions == 1]).mean()

    return adam(weights, "actor", agent.actor_lr, loss)


def crr(agent, weights, batch, key, step):
    actor_key, critic_key = jax.random.split(key)
    s, a = batch[:2]
    values = [
        q(weights, "critic/params/q1", s, x) for x in many_samples(weights, s, actor_key, 4, -2)[0]
    ]
    advantages = q(weights, "critic/params/q1", s, a) - getattr(np, agent.baseline)(values, axis=0)
    exponential = np.minimum(np.exp(advantages / agent.beta), agent.max_weight)
    f = advantages > 0 if agent.weighting == "binary" else exponential
    actions, _ = squashed_gaussian(weights, batch.next_observations, critic_key, "actor/target", -2)
    next_q = q(weights, "critic/target/q1", batch.next_observations, actions)
    metrics = fit_critics(agent, weights, shaped(agent, batch), ["q1"], next_q)
    metrics |= adam(
        weights, "actor", agent.actor_lr, lambda: -np.mean(f * actor_log_prob(weights, s, a, -2))
    )
    if step == 1:  # with a period of 2, and three steps
        follow(weights, 1)
    return metrics


def iql(agent, weights, batch, key, step):
    def v(observations):
        features = trunk(weights, "value/params", observations)
        return linear(weights, "value/params/value", features)[:, 0]

    s, a = batch[:2]
    target_q, next_v = smaller_q(weights, "critic/target", s, a), v(batch.next_observations)
    f = np.minimum(np.exp(agent.beta * (target_q - v(s))), agent.max_weight)

    def value_loss():
        u = target_q - v(s)
        return np.mean(np.abs(0.7 - (u < 0)) * u**2)

    def actor_loss():
        mean = np.tanh(linear(weights, "actor/params/mean", trunk(weights, "actor/params", s)))
        if agent.deterministic_actor:
            return np.mean(f * ((mean - a) ** 2).sum(1))
        std = np.exp(weights["actor/params/log_std"])
        return -np.mean(f * stats.norm.logpdf(a, mean, std).sum(1))

    decay = (1 + np.cos(np.pi * step / 4)) / 2 if agent.actor_decay_steps == 4 else 1
    metrics = adam(weights, "value", agent.value_lr, value_loss)
    metrics |= fit_critics(agent, weights, shaped(agent, batch), TWO, next_v)
    follow(weights, agent.tau)
    return metrics | adam(weights, "actor", decay * agent.actor_lr, actor_loss)


def action_slopes(weights, net, observations, actions):
    """Computes ∇ₐQ for a critic with two ReLU layers, by the chain rule."""
    first = linear(weights, f"{net}/trunk/hidden_0", np.hstack([observations, actions]))
    second = linear(weights, f"{net}/trunk/hidden_1", np.maximum(first, 0))
    slopes = (weights[f"{net}/value/kernel"].T * (second > 0)) @ weights[
        f"{net}/trunk/hidden_1/kernel"
    ].T
    return ((slopes * (first > 0)) @ weights[f"{net}/trunk/hidden_0/kernel"].T)[:, -2:]


def fisher_brc(agent, weights, batch, key, step):
    def behavior(observations):
        return Mixture(weights, "behavior/params", observations, 2, 3, -20)

    s, a = batch[:2]
    if step < agent.pretrain_steps:
        choice_key, noise_key = jax.random.split(key)
        gumbel = np.asarray(jax.random.gumbel(choice_key, (len(s), 2, 3)))
        noise = np.asarray(jax.random.normal(noise_key, a.shape), float)
        beta = np.exp(weights["behavior_temp/params/log_temp"])
        entropy = behavior(s).entropy(gumbel, noise)
        rate = agent.behavior_lr * {7: 1, 8: 0.1, 9: 0.01}[step]  # of 10 steps

        def loss():
            return -behavior(s).log_prob(a).mean() - beta * behavior(s).entropy(gumbel, noise)

        metrics = adam(weights, "behavior", rate, loss)
        metrics |= tune_temperature(agent, weights, "behavior_temp", entropy, rate)
        return {"loss": metrics["behavior_loss"] + metrics["behavior_temp_loss"]}

    critic_key, actor_key = jax.random.split(key)
    target_key, penalty_key = jax.random.split(critic_key)
    alpha = np.exp(weights["temp/params/log_temp"])
    actions, _ = squashed_gaussian(weights, batch.next_observations, target_key)
    next_q = smaller_q(weights, "critic/target", batch.next_observations, actions)
    next_q += behavior(batch.next_observations).log_prob(actions)
    y = shaped(agent, batch).rewards + 5 + agent.discount * batch.masks * next_q
    sampled, _ = squashed_gaussian(weights, s, penalty_key)
    log_mu = behavior(s).log_prob(a)

    def critic_loss():
        nets = [f"critic/params/{x}" for x in TWO]
        errors = sum(np.mean((q(weights, net, s, a) + log_mu - y) ** 2) for net in nets)
        slopes = sum((action_slopes(weights, net, s, sampled) ** 2).sum(1).mean() for net in nets)
        return errors + agent.fisher_weight * slopes

    def actor_loss():
        actions, log_probs = squashed_gaussian(weights, s, actor_key)
        values = smaller_q(weights, "critic/params", s, actions) + behavior(s).log_prob(actions)
        return np.mean(alpha * log_probs - values)

    metrics = adam(weights, "critic", agent.critic_lr, critic_loss)
    follow(weights, agent.tau)
    entropy = -squashed_gaussian(weights, s, actor_key)[1].mean()
    metrics |= adam(weights, "actor", agent.actor_lr, actor_loss)
    metrics |= tune_temperature(agent, weights, "temp", entropy, agent.temp_lr)
    return {"loss": sum(metrics[f"{name}_loss"] for name in ("critic", "actor", "temp"))}


UPDATES = {
    update.__name__: update
    for update in (td3_bc, cql, discrete_cql, bc, discrete_bc, crr, iql, fisher_brc)
}
