"""DrQ and DrQ-v2 in float64 NumPy, in the manner of oracle.py, for batches with weights."""

import jax
import numpy as np

from tests.agents.oracle import (
    adam,
    deterministic,
    follow,
    linear,
    q,
    smaller_q,
    squashed_gaussian,
    tune_temperature,
)


def convolved(images, kernel, stride, padding):
    """SAME puts the larger half of its zeros after the image."""
    if padding == "SAME":
        needed = [
            max(k - (n % stride or stride), 0)
            for n, k in zip(images.shape[1:3], kernel.shape[:2], strict=True)
        ]
        images = np.pad(images, [(0, 0), *((n // 2, n - n // 2) for n in needed), (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(images, kernel.shape[:2], (1, 2))
    return np.tensordot(patches[:, ::stride, ::stride], kernel, ((4, 5, 3), (0, 1, 2)))


def encoded(weights, part, observations, strides, padding, center):
    features = []
    for name in ("front", "side"):
        x = observations[name] / 255 - center
        for number, stride in enumerate(strides):
            layer = f"encoder/{part}/{name}/conv_{number}"
            x = convolved(x, weights[f"{layer}/kernel"], stride, padding) + weights[f"{layer}/bias"]
            x = np.maximum(x, 0)
        features.append(x.reshape(len(x), -1))
    return np.hstack([*features, observations["joints"]])


def latent(weights, net, features, epsilon):
    x = linear(weights, f"{net}/latent", features)
    x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
    return np.tanh(x * weights[f"{net}/norm/scale"] + weights[f"{net}/norm/bias"])


def lower_value(weights, part, features, actions, epsilon):
    narrow = latent(weights, f"critic/{part}", features, epsilon)
    return smaller_q(weights, f"critic/{part}/head", narrow, actions)


def fit_encoder_and_critics(agent, weights, batch, encode, next_value, epsilon):
    y = batch.rewards + agent.discount * batch.masks * next_value

    def errors(own):
        narrow = latent(own, "critic/params", encode(own), epsilon)
        return np.array(
            [q(own, f"critic/params/head/q{i}", narrow, batch.actions) - y for i in (1, 2)]
        )

    metrics = {"td_errors": abs(errors(weights)).mean(0)}
    # Each net steps from its own copy of the old weights, so neither sees the other's step.
    copies = {net: {k: x.copy() for k, x in weights.items()} for net in ("encoder", "critic")}
    for net, own in copies.items():
        metrics |= adam(
            own,
            net,
            agent.critic_lr,
            lambda own=own: np.mean(batch.weights * (errors(own) ** 2).sum(0)),
        )
        weights |= {k: x for k, x in own.items() if k.startswith(net)}
    del metrics["encoder_loss"]
    return metrics


def drq(agent, weights, batch, key):
    critic_key, actor_key = jax.random.split(key)
    alpha = np.exp(weights["temp/params/log_temp"])

    def encode(weights, part="params", observations=batch.observations):
        return encoded(weights, part, observations, (2, 2), "SAME", 0)

    def sample(features, key):
        narrow = latent(weights, "actor/params", features, 1e-6)
        return squashed_gaussian(weights, narrow, key, "actor/params/head")

    actions, log_probs = sample(encode(weights, "params", batch.next_observations), critic_key)
    features = encode(weights, "target", batch.next_observations)
    next_value = lower_value(weights, "target", features, actions, 1e-6) - alpha * log_probs
    metrics = fit_encoder_and_critics(agent, weights, batch, encode, next_value, 1e-6)
    follow(weights, agent.tau)
    features = encode(weights)

    def actor_loss():
        actions, log_probs = sample(features, actor_key)
        return np.mean(alpha * log_probs - lower_value(weights, "params", features, actions, 1e-6))

    entropy = -sample(features, actor_key)[1].mean()
    metrics |= adam(weights, "actor", agent.actor_lr, actor_loss)
    return metrics | tune_temperature(agent, weights, batch, entropy, target_per_action=-1)


def drq_v2(agent, weights, batch, key):
    critic_key, actor_key = jax.random.split(key)

    def encode(weights, observations=batch.observations):
        return encoded(weights, "params", observations, (2, 1), "VALID", 0.5)

    def mean(features):
        return deterministic(
            weights, "actor/params/head", latent(weights, "actor/params", features, 1e-5)
        )

    def noisy(means, key):
        noise = agent.exploration_noise * np.asarray(jax.random.normal(key, means.shape), float)
        return np.clip(
            means + np.clip(noise, -agent.noise_clip, agent.noise_clip), -1 + 1e-6, 1 - 1e-6
        )

    features, next_features = encode(weights), encode(weights, batch.next_observations)
    next_actions = noisy(mean(next_features), critic_key)
    next_value = lower_value(weights, "target", next_features, next_actions, 1e-5)
    metrics = fit_encoder_and_critics(agent, weights, batch, encode, next_value, 1e-5)
    # A constant offset from the mean has the gradient that passes straight through the clip.
    actions = noisy(mean(features), actor_key)
    assert (abs(actions) > 0.9999).any(), "no action reaches the clip"
    offset = actions - mean(features)

    def actor_loss():
        return -lower_value(weights, "params", features, mean(features) + offset, 1e-5).mean()

    metrics |= adam(weights, "actor", agent.actor_lr, actor_loss)
    follow(weights, agent.tau)
    return metrics


UPDATES = {"drq": drq, "drq_v2": drq_v2}
