"""The regressors' updates in float64 NumPy, task by task and row by row."""

import numpy as np

from tests.agents.oracle import adam, linear

NET = "regressor/params"


def relu(x):
    return np.where(x.real > 0, x, 0)  # for complex numbers too


def embed(weights, task):
    x = linear(weights, f"{NET}/embedding/stage_0", task)
    for block in (f"{NET}/embedding/block_0a", f"{NET}/embedding/block_0b"):
        x = x + linear(weights, f"{block}_out", relu(linear(weights, f"{block}_in", relu(x))))
    return x


def generated(weights, name, embedded, inputs):
    kernel, bias, out_kernel, out_bias = (
        linear(weights, f"{NET}/{name}_{layer}_{part}", embedded)
        for layer in ("first", "second")
        for part in ("kernel", "bias")
    )
    hidden = relu(inputs @ kernel.reshape(-1, len(bias)) + bias)
    return hidden @ out_kernel.reshape(len(bias), -1) + out_bias


def conditioned(weights, name, embedded, inputs):
    first = f"{NET}/{name}_first"
    joined = np.hstack([np.tile(embedded, (len(inputs), 1)), inputs])
    kernel = np.vstack([weights[f"{first}_bias/kernel"], weights[f"{first}_kernel"]])
    hidden = relu(joined @ kernel + weights[f"{first}_bias/bias"])
    return hidden @ weights[f"{NET}/{name}_second_kernel"] + weights[f"{NET}/{name}_second_bias"]


def policy(network, weights, observations):
    embedded = embed(weights, observations[0, :1])
    return np.tanh(network(weights, "policy", embedded, observations[:, 1:]))


def task_loss(agent, network, weights, rows, next_actions):
    def q(observations, actions):
        inputs = np.hstack([observations[:, 1:], actions])
        return network(weights, "critic", embed(weights, rows.observations[0, :1]), inputs)[:, 0]

    action = (policy(network, weights, rows.observations) - rows.actions) ** 2
    value = (q(rows.observations, rows.actions) - rows.values) ** 2
    td = (
        rows.values - rows.rewards - rows.discounts * q(rows.next_observations, next_actions)
    ) ** 2
    return action.mean() + agent.value_weight * value.mean() + agent.td_weight * td.mean()


def tasks_of(batch, rows=slice(None)):
    for task in range(len(batch.rewards)):
        own = type(batch)(*(np.array(x[task, rows], float) for x in batch))
        own.next_observations[:, 0] = own.observations[0, 0]
        yield own


def regression(network):
    def update(agent, weights, batch, key, step):
        tasks = [(x, policy(network, weights, x.next_observations)) for x in tasks_of(batch)]

        def loss():
            return np.mean([task_loss(agent, network, weights, *task) for task in tasks])

        return adam(weights, "regressor", agent.learning_rate, loss)

    return update


def maml_loss(agent, weights, batch, fixed):
    """Computes MAML's outer loss.

    The inner gradients come from complex steps, which are exact, so the outer gradient can use
    finite differences. `fixed` keeps the next actions, through which no gradient flows.
    """

    def loss(at, rows, label):
        if label not in fixed:
            fixed[label] = policy(conditioned, at, rows.next_observations).real
        return task_loss(agent, conditioned, at, rows, fixed[label])

    half, losses = batch.rewards.shape[1] // 2, []
    halves = zip(tasks_of(batch, slice(half)), tasks_of(batch, slice(half, None)), strict=True)
    for task, (support, query) in enumerate(halves):
        at = {name: x.astype(complex) for name, x in weights.items() if name.startswith(NET)}
        for step in range(agent.inner_steps):
            slopes = {name: np.zeros(x.shape) for name, x in at.items()}
            for name, x in at.items():
                for index in np.ndindex(x.shape):
                    x[index] += 1e-20j
                    slopes[name][index] = loss(at, support, (task, step)).imag / 1e-20
                    x[index] = x[index].real
            at = {name: x - agent.inner_lr * slopes[name] for name, x in at.items()}
        losses.append(loss(at, query, task).real)
    return np.mean(losses)


UPDATES = {"hyperzero": regression(generated), "conditioned_mlp": regression(conditioned)}
