"""SR-SPR's and BBF's networks and loss in float64 NumPy, for one transition at a time."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tests.agents.categorical_oracle import projected, softmax


def relu(x):
    return np.maximum(x, 0)


def patches(image, size, stride, fill=0.0):
    """A square image's windows `(rows, columns, channels, size, size)`, with SAME padding."""
    missing = max((-(-len(image) // stride) - 1) * stride + size - len(image), 0)
    sides = (missing // 2, missing - missing // 2)
    padded = np.pad(image, (sides, sides, (0, 0)), constant_values=fill)
    return sliding_window_view(padded, (size, size), (0, 1))[::stride, ::stride]


def conv(layer, image, stride=1):
    windows = patches(image, len(layer["kernel"]), stride)
    return np.einsum("yxcij,ijco->yxo", windows, layer["kernel"]) + layer["bias"]


def dense(layer, x):
    return x.ravel() @ layer["kernel"] + layer["bias"]


def spanning(x):
    return (x - x.min()) / (x.max() - x.min() + 1e-5)


def latent_of(weights, image):
    layers, x = weights["encoder"], image / 255
    if "conv_0" in layers:
        for number, stride in enumerate((4, 2, 1)):
            x = relu(conv(layers[f"conv_{number}"], x, stride))
        return spanning(x)
    for stage in (name for name in layers if "block" not in name):
        x = patches(conv(layers[stage], x), 3, 2, -np.inf).max((3, 4))
        for block in sorted(
            {name.rpartition("_")[0] for name in layers if name.startswith(f"{stage}_")}
        ):
            x = x + conv(layers[f"{block}_out"], relu(conv(layers[f"{block}_in"], relu(x))))
    return spanning(relu(x))


def probabilities(weights, image):
    """Each action's distribution, `(actions, atoms)`."""
    hidden = relu(dense(weights["projection"], latent_of(weights, image)))
    value = dense(weights["value"], hidden)
    advantages = dense(weights["advantage"], hidden).reshape(-1, len(value))
    return softmax(value + advantages - advantages.mean(0))


def atoms_of(agent):
    return np.linspace(-agent.max_value, agent.max_value, agent.num_atoms)


def unbroken(steps):
    """The steps up to the first that ends an episode or a life."""
    for step in steps:
        yield step
        if step.dones or not step.masks:
            return


def target_of(agent, online, target, steps):
    """The n-step target of the first of `steps`."""
    total, discount, atoms = 0.0, 1.0, atoms_of(agent)
    for step in unbroken(steps[: round(agent.horizon)]):
        total += discount * min(max(step.rewards, -1), 1)
        discount *= agent.discount * step.masks
    best = (probabilities(online, step.next_observations) @ atoms).argmax()
    later = probabilities(target, step.next_observations)[best]
    return projected(later[None], (total + discount * atoms)[None], atoms)[0]


def losses_of(agent, online, target, steps, wanted):
    """The cross-entropy to `wanted` and the prediction loss, for the first of `steps`."""
    taken = probabilities(online, steps[0].observations)[steps[0].actions.argmax()]
    latent, distance = latent_of(online, steps[0].observations), 0.0
    for step in unbroken(steps[: agent.prediction_steps]):
        if not step.masks:
            break
        latent = np.dstack([latent, np.tile(step.actions, (*latent.shape[:2], 1))])
        for name in ("conv_0", "conv_1"):
            latent = relu(conv(online["transition"][name], latent))
        latent = spanning(latent)
        guess = dense(online["predictor"], dense(online["projection"], latent))
        seen = dense(target["projection"], latent_of(target, step.next_observations))
        distance += 2 - 2 * guess @ seen / np.linalg.norm(guess) / np.linalg.norm(seen)
    return -wanted @ np.log(taken), distance / agent.prediction_steps
