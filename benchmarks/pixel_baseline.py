"""The baseline for pixels: multi-seed DrQ on dm_control, written like baseline.py.

The encoder is flax's `nn.Conv`, and the buffer holds both stacks of each transition as uint8. Like
jaxrl, and unlike the authors' code, it computes no features twice.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from dm_control import suite

from benchmarks.baseline import ADAM, UNTIMED_STEPS, descend, init_mlp, mlp, policy, q_values
from benchmarks.work import PixelWork, Reporter

SIZE, STACK, REPEAT, PADDING = PixelWork.SIZE, PixelWork.STACK, 4, 4


class Encoder(nn.Module):
    @nn.compact
    def __call__(self, images):
        x = images / 255
        for channels in PixelWork.CHANNELS:
            x = nn.relu(nn.Conv(channels, (3, 3), 2)(x))
        return x.reshape(*x.shape[:-3], -1)


def encode(params, images):
    return Encoder().apply(params["encoder"], images)


def narrow(params, features):
    normalized = jax.nn.standardize(mlp(params["latent"], features), epsilon=1e-6)
    return jnp.tanh(params["scale"] * normalized + params["offset"])


def sample(actor, features, key):
    return policy(actor["head"], narrow(actor, features), key)


def values(critics, features, action):
    return q_values(critics["heads"], narrow(critics, features), action)


def init(seed, action_dim, hidden):
    key, *keys = jax.random.split(jax.random.key(seed), 7)
    features, encoder = Encoder().init_with_output(keys[0], jnp.zeros((SIZE, SIZE, STACK)))
    width = PixelWork.LATENT_DIM

    def latent(key):
        layer = init_mlp(key, [len(features), width])
        return {"latent": layer, "scale": jnp.ones(width), "offset": jnp.zeros(width)}

    heads = [init_mlp(k, [width + action_dim, *hidden, 1]) for k in keys[1:3]]
    params = {
        "actor": {**latent(keys[3]), "head": init_mlp(keys[4], [width, *hidden, 2 * action_dim])},
        "critics": {**latent(keys[5]), "heads": heads, "encoder": encoder},
        "log_alpha": jnp.log(jnp.float32(0.1)),
    }
    moments = {name: ADAM.init(value) for name, value in params.items()}
    return {**params, "moments": moments, "targets": params["critics"], "key": key}


def shift(key, images):
    def crop(image, corner):
        padded = jnp.pad(image, ((PADDING, PADDING), (PADDING, PADDING), (0, 0)), mode="edge")
        return jax.lax.dynamic_slice(padded, (*corner, 0), image.shape)

    return jax.vmap(crop)(images, jax.random.randint(key, (len(images), 2), 0, 2 * PADDING + 1))


# One update a call, and no scan: in a loop, XLA's gradients of convolutions are far slower.
@jax.jit
@jax.vmap
def update_all(state, batch):
    obs, action, reward, next_obs = batch
    key, next_key, actor_key, *shift_keys = jax.random.split(state["key"], 5)
    obs, next_obs = map(shift, shift_keys, (obs, next_obs))
    alpha = jnp.exp(state["log_alpha"])
    next_action, next_log_prob = sample(
        state["actor"], encode(state["critics"], next_obs), next_key
    )
    next_q = values(state["targets"], encode(state["targets"], next_obs), next_action).min(0)
    target = reward + 0.99 * (next_q - alpha * next_log_prob)

    def critic_loss(critics):
        q = values(critics, encode(critics, obs), action)
        return ((q - target) ** 2).sum(0).mean(), q.mean()

    state, q, critic_norms = descend(state, "critics", critic_loss)
    features = encode(state["critics"], obs)

    def actor_loss(actor):
        sampled, log_prob = sample(actor, features, actor_key)
        value = values(state["critics"], features, sampled).min(0)
        return (alpha * log_prob - value).mean(), -log_prob.mean()

    state, entropy, actor_norms = descend(state, "actor", actor_loss)
    excess = entropy + action.shape[-1]
    state, _, _ = descend(state, "log_alpha", lambda x: (jnp.exp(x) * excess, None))
    targets = optax.incremental_update(state["critics"], state["targets"], 0.005)
    return {**state, "targets": targets, "key": key}, (q, entropy, critic_norms, actor_norms)


@jax.jit
@jax.vmap
def act_all(actor, critics, key, obs):
    key, action_key = jax.random.split(key)
    return key, sample(actor, encode(critics, obs), action_key)[0]


def render(env):
    picture = env.physics.render(SIZE, SIZE, camera_id=0)
    return (picture @ [0.299, 0.587, 0.114]).astype(np.uint8)[..., None]


def reset(env):
    env.reset()
    return render(env).repeat(STACK, -1)


def main():
    args, report = PixelWork.from_argument(), Reporter()
    seeds, total = range(args.num_seeds), args.replay_buffer_size
    envs = [suite.load(*args.env_name.split("-"), task_kwargs={"random": s}) for s in seeds]
    obs, action_dim = np.stack([reset(env) for env in envs]), envs[0].action_spec().shape[0]
    states = [init(s, action_dim, args.hidden_dims) for s in seeds]
    state = jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)
    stacks = (obs.shape[1:], np.uint8)
    columns = [stacks, ((action_dim,), np.float32), ((), np.float32), stacks]
    buffer = [np.zeros((len(envs), total, *shape), dtype) for shape, dtype in columns]
    rng = np.random.default_rng(0)

    for step in range(total):
        state["key"], actions = act_all(state["actor"], state["critics"], state["key"], obs)
        actions = np.asarray(actions)
        if step >= UNTIMED_STEPS:
            report(step * args.num_seeds)
        results = [
            [env.step(x) for _ in range(REPEAT)] for env, x in zip(envs, actions, strict=True)
        ]
        next_obs = np.concatenate([obs[..., 1:], np.stack([render(env) for env in envs])], -1)
        rewards = [sum(x.reward for x in result) for result in results]
        for column, value in zip(buffer, (obs, actions, rewards, next_obs), strict=True):
            column[:, step] = value
        obs = np.stack([reset(env) for env in envs]) if results[0][-1].last() else next_obs
        rows = rng.integers(step + 1, size=args.batch_size)
        state, _ = update_all(state, [column[:, rows] for column in buffer])


if __name__ == "__main__":
    main()
