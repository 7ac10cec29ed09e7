"""The updates of XQC, SimbaV2 and FlashSAC in float64 NumPy, with the helpers of oracle.py.

A network here is a function `(weights, net, x, seen)`. It uses its running statistics if `seen` is
None. Otherwise it uses the batch's, and leaves them in `seen`.
"""

import jax
import numpy as np

from tests.agents.categorical_oracle import cross_entropy, soft_target, softmax
from tests.agents.oracle import adam, follow, linear, squashed, tune_temperature

# A normalisation cancels some weights, such as an offset before the next BatchNorm. Their gradient
# is rounding error alone, which Adam's usual epsilon would scale up to a visible step.
EPS = 1e-3
OPTIMIZER = {"optimizer": {"kind": "adam", "eps": EPS}}


def count(weights, net, layer):
    """Returns how many of a trunk's layers are named `<layer>_<number>`."""
    return sum(f"{net}/trunk/{layer}_{number}/kernel" in weights for number in range(9))


def batch_norm(weights, layer, x, seen, epsilon):
    running = layer.replace("/params/", "/statistics/").replace("/target/", "/statistics/")
    if seen is None:
        mean, variance = weights[f"{running}/mean"], weights[f"{running}/var"]
    else:
        mean, variance, seen[running] = x.mean(0), x.var(0), x
    standard = (x - mean) / np.sqrt(variance + epsilon)
    return standard * weights[f"{layer}/scale"] + weights[f"{layer}/bias"]


def remember(weights, seen, ddof=0):
    for running, x in seen.items():
        weights[f"{running}/mean"] = 0.99 * weights[f"{running}/mean"] + 0.01 * x.mean(0)
        weights[f"{running}/var"] = 0.99 * weights[f"{running}/var"] + 0.01 * x.var(0, ddof=ddof)


def xqc_net(weights, net, x, seen):
    x = batch_norm(weights, f"{net}/trunk/input_norm", x, seen, 1e-3)
    for number in range(count(weights, net, "hidden")):
        x = x @ weights[f"{net}/trunk/hidden_{number}/kernel"]
        x = np.maximum(batch_norm(weights, f"{net}/trunk/norm_{number}", x, seen, 1e-3), 0)
    return x


def flash_net(weights, net, x, seen):
    x = batch_norm(weights, f"{net}/trunk/input_norm", x, seen, 1e-5)
    x = x @ weights[f"{net}/trunk/embedding/kernel"]
    for number in range(count(weights, net, "hidden")):
        y = x
        for layer in (f"{net}/trunk/hidden_{number}", f"{net}/trunk/projection_{number}"):
            y = batch_norm(weights, f"{layer}_norm", y @ weights[f"{layer}/kernel"], seen, 1e-5)
            y = np.maximum(y, 0)
        x = x + y
    size = np.sqrt(np.mean(x**2, 1, keepdims=True) + 1e-6)
    return x / size * weights[f"{net}/trunk/final_norm/scale"]


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def simba_v2_net(weights, net, x, seen):
    def own(name):
        return weights[f"{net}/trunk/{name}"]

    x = unit(np.hstack([x, np.full((len(x), 1), 3.0)]))
    x = unit(x @ own("embedding/kernel") * own("embedding_gain/scale"))
    blocks = count(weights, net, "hidden")
    for number in range(blocks):
        y = x @ own(f"hidden_{number}/kernel") * own(f"hidden_{number}_gain/scale")
        y = unit((np.maximum(y, 0) + 1e-8) @ own(f"projection_{number}/kernel"))
        share = own(f"share_{number}/scale") * np.sqrt(x.shape[1]) / (blocks + 1)
        x = unit((1 - share) * x + share * y)
    return x


def simba_v2_head(weights, layer, x):
    x = x @ weights[f"{layer}/inner/kernel"] * weights[f"{layer}/gain/scale"]
    return linear(weights, f"{layer}/output", x)


def project(weights, net, norm_layers):
    for name in [name for name in weights if name.startswith(f"{net}/params/")]:
        if name.endswith("/kernel"):
            weights[name] = weights[name] / np.linalg.norm(weights[name], axis=0)
        elif norm_layers and name.endswith("/scale"):
            pair = [x for x in (name, name.replace("scale", "bias")) if x in weights]
            factor = np.sqrt(len(weights[name]) / sum(weights[x] @ weights[x] for x in pair))
            weights.update({x: factor * weights[x] for x in pair})


class Steps:
    """The critics' and the policy's steps, which the three agents take in different orders."""

    def __init__(self, agent, weights, batch, key, network, head=linear):
        self.agent, self.weights, self.batch = agent, weights, batch
        self.network, self.head, self.is_flash = network, head, network is flash_net
        self.critic_key, self.actor_key = jax.random.split(key)
        self.atoms = np.linspace(-agent.max_value, agent.max_value, agent.num_atoms)

    def alpha(self):
        return np.exp(self.weights["temp/params/log_temp"])

    def sample(self, observations, key, seen=None):
        features = self.network(self.weights, "actor/params", observations, seen)
        features = features[: len(self.batch.rewards)]
        mean, x = (
            self.head(self.weights, f"actor/params/{name}", features)
            for name in ("mean", "log_std")
        )
        log_std = np.clip(x, -10, 2) if self.network is xqc_net else -10 + 6 * (1 + np.tanh(x))
        return squashed(mean, np.exp(log_std), key)

    def logits(self, part, inputs, seen=None):
        nets = [f"critic/{part}/q{number + 1}" for number in range(self.agent.num_critics)]
        features = {net: self.network(self.weights, net, inputs, seen) for net in nets}
        return np.array([self.head(self.weights, f"{k}/value", x) for k, x in features.items()])

    def critic(self):
        batch, rows, seen = self.batch, len(self.batch.rewards), {}
        actions, log_probs = self.sample(batch.next_observations, self.critic_key)
        both = np.vstack([np.hstack(batch[:2]), np.hstack([batch.next_observations, actions])])
        next_logits = self.logits("target", both, {})[:, rows:]
        cost = self.alpha() * log_probs
        y = soft_target(next_logits, cost, batch, self.agent.discount, self.atoms)
        self.logits("params", both, seen)

        def loss():
            total = cross_entropy(self.logits("params", both, {})[:, :rows], y).mean()
            return total / self.agent.num_critics if self.is_flash else total

        metrics = adam(self.weights, "critic", self.agent.critic_lr, loss, eps=EPS)
        remember(self.weights, seen, ddof=self.is_flash)
        project(self.weights, "critic", self.is_flash)
        follow(self.weights, self.agent.tau)
        return metrics

    def policy(self, observations, applied=True):
        seen, alpha = {}, self.alpha()
        entropy = -self.sample(observations, self.actor_key, seen)[1].mean()

        def loss():
            actions, log_probs = self.sample(observations, self.actor_key, {})
            logits = self.logits("params", np.hstack([self.batch.observations, actions]))
            return np.mean(alpha * log_probs - (softmax(logits) @ self.atoms).min(0))

        metrics = {}
        if applied:
            metrics = adam(self.weights, "actor", self.agent.actor_lr, loss, eps=EPS)
            project(self.weights, "actor", self.is_flash)
            target = 0.5 * np.log(2 * np.pi * np.e * 0.15**2) if self.is_flash else -0.5
            metrics |= tune_temperature(
                self.agent, self.weights, self.batch, entropy, target, eps=EPS
            )
        remember(self.weights, seen, ddof=self.is_flash)
        return metrics


def xqc(agent, weights, batch, key, step):
    steps = Steps(agent, weights, batch, key, xqc_net)
    metrics = steps.critic()
    steps.policy(batch.observations, applied=step % 3 == 0)
    return metrics


def simba_v2(agent, weights, batch, key, step):
    steps = Steps(agent, weights, batch, key, simba_v2_net, simba_v2_head)
    return steps.policy(batch.observations) | steps.critic()


def flash_sac(agent, weights, batch, key, step):
    steps = Steps(agent, weights, batch, key, flash_net)
    if step % 2 == 0:
        steps.policy(np.vstack([batch.observations, batch.next_observations]))
    return steps.critic()


UPDATES = {"xqc": xqc, "simba_v2": simba_v2, "flash_sac": flash_sac}
