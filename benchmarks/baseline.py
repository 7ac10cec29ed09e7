"""The baseline: multi-seed SAC on dm_control as it is usually written.

Seeds are stacked with vmap, the replay buffer is NumPy on the host, and acting and updating are
separate jitted calls.
"""

import os

os.environ.setdefault("MUJOCO_GL", "off")

import jax
import jax.numpy as jnp
import numpy as np
import optax
from dm_control import suite

from benchmarks.work import Reporter, Work

ADAM = optax.adam(3e-4)
UNTIMED_STEPS = 5


def init_mlp(key, sizes):
    keys = jax.random.split(key, len(sizes) - 1)
    return [
        (jax.random.normal(k, (n_in, n_out)) / np.sqrt(n_in), jnp.zeros(n_out))
        for k, n_in, n_out in zip(keys, sizes, sizes[1:], strict=False)
    ]


def mlp(layers, x):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    weight, bias = layers[-1]
    return x @ weight + bias


def q_values(critics, obs, action):
    x = jnp.concatenate([obs, action], -1)
    return jnp.stack([mlp(critic, x)[:, 0] for critic in critics])


def policy(actor, obs, key):
    mean, raw_std = jnp.split(mlp(actor, obs), 2, -1)
    log_std = -10 + 6 * (1 + jnp.tanh(raw_std))
    noise = jax.random.normal(key, mean.shape)
    z = mean + jnp.exp(log_std) * noise
    log_slope = 2 * (jnp.log(2.0) - z - jax.nn.softplus(-2 * z))
    log_prob = jax.scipy.stats.norm.logpdf(noise) - log_std - log_slope
    return jnp.tanh(z), log_prob.sum(-1)


def init(seed, obs_dim, action_dim, hidden):
    key, actor_key, *critic_keys = jax.random.split(jax.random.key(seed), 4)
    params = {
        "actor": init_mlp(actor_key, [obs_dim, *hidden, 2 * action_dim]),
        "critics": [init_mlp(k, [obs_dim + action_dim, *hidden, 1]) for k in critic_keys],
        "log_alpha": jnp.zeros(()),
    }
    moments = {name: ADAM.init(value) for name, value in params.items()}
    return {**params, "moments": moments, "targets": params["critics"], "key": key}


def descend(state, name, loss):
    grads, aux = jax.grad(loss, has_aux=True)(state[name])
    step, moments = ADAM.update(grads, state["moments"][name])
    params = optax.apply_updates(state[name], step)
    norms = (optax.tree.norm(params), optax.tree.norm(grads))
    return {**state, name: params, "moments": {**state["moments"], name: moments}}, aux, norms


def update(state, batch):
    obs, action, reward, next_obs = batch
    key, next_key, actor_key = jax.random.split(state["key"], 3)
    alpha = jnp.exp(state["log_alpha"])
    next_action, next_log_prob = policy(state["actor"], next_obs, next_key)
    next_q = q_values(state["targets"], next_obs, next_action).min(0)
    target = reward + 0.99 * (next_q - alpha * next_log_prob)

    def critic_loss(critics):
        q = q_values(critics, obs, action)
        return ((q - target) ** 2).sum(0).mean(), q.mean()

    state, q, critic_norms = descend(state, "critics", critic_loss)

    def actor_loss(actor):
        sampled, log_prob = policy(actor, obs, actor_key)
        value = q_values(state["critics"], obs, sampled).min(0)
        return (alpha * log_prob - value).mean(), -log_prob.mean()

    state, entropy, actor_norms = descend(state, "actor", actor_loss)
    excess = entropy + action.shape[-1] / 2
    state, _, _ = descend(state, "log_alpha", lambda x: (jnp.exp(x) * excess, None))
    targets = optax.incremental_update(state["critics"], state["targets"], 0.005)
    return {**state, "targets": targets, "key": key}, (q, entropy, critic_norms, actor_norms)


@jax.jit
@jax.vmap
def update_all(state, batches):
    return jax.lax.scan(update, state, batches)


@jax.jit
@jax.vmap
def act_all(actor, key, obs):
    key, action_key = jax.random.split(key)
    return key, policy(actor, obs, action_key)[0]


def flatten(time_step):
    return np.concatenate([np.ravel(v) for v in time_step.observation.values()], dtype=np.float32)


def main():
    args, report = Work.from_argument(), Reporter()
    seeds, total = range(args.num_seeds), args.replay_buffer_size
    envs = [suite.load(*args.env_name.split("-"), task_kwargs={"random": s}) for s in seeds]
    obs = np.stack([flatten(env.reset()) for env in envs])
    obs_dim, action_dim = obs.shape[1], envs[0].action_spec().shape[0]
    states = [init(s, obs_dim, action_dim, args.hidden_dims) for s in seeds]
    state = jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)
    shapes = [(obs_dim,), (action_dim,), (), (obs_dim,)]
    buffer = [np.zeros((len(envs), total, *shape), np.float32) for shape in shapes]
    rng = np.random.default_rng(0)

    for step in range(total):
        state["key"], actions = act_all(state["actor"], state["key"], obs)
        actions = np.asarray(actions)
        if step >= UNTIMED_STEPS:
            report(step * args.num_seeds)
        results = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        next_obs = np.stack([flatten(result) for result in results])
        rewards = [result.reward for result in results]
        for column, value in zip(buffer, (obs, actions, rewards, next_obs), strict=True):
            column[:, step] = value
        obs = np.stack([flatten(e.reset()) for e in envs]) if results[0].last() else next_obs
        rows = rng.integers(step + 1, size=(args.updates_per_step, args.batch_size))
        state, _ = update_all(state, [column[:, rows] for column in buffer])


if __name__ == "__main__":
    main()
