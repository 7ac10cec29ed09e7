"""Networks as users might write them, and an agent whose state is just one such network."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import Batch
from jaxrl.agents import Agent, static
from jaxrl.networks import Net, descend
from jaxrl.training.named_arrays import from_named, to_named


class Plain(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1, name="out")(nn.relu(nn.Dense(4, name="hidden")(x)))


class Deep(nn.Module):
    """A network that is built in `setup`, has a normalisation, and rejoins its input half-way."""

    def setup(self):
        self.first, self.norm = nn.Dense(4), nn.LayerNorm()
        self.second, self.out = nn.Dense(3), nn.Dense(1)

    def __call__(self, x):
        hidden = nn.relu(self.norm(self.first(x)))
        return self.out(nn.tanh(self.second(jnp.concatenate([x, hidden], -1))))


class Ensemble(nn.Module):
    @nn.compact
    def __call__(self, x):
        many = nn.vmap(Plain, {"params": 0}, {"params": True}, in_axes=None, axis_size=3)
        return many(name="members")(x).mean(0)


class Convolutional(nn.Module):
    @nn.compact
    def __call__(self, x):
        grid = jnp.broadcast_to(x[..., None, None, :], (*x.shape[:-1], 2, 2, 2))
        grid = nn.relu(nn.Conv(4, (2, 2), name="conv")(grid))
        grid = nn.relu(nn.Conv(3, (2, 2), name="more")(grid))
        return nn.Dense(1, name="out")(grid.reshape(*x.shape[:-1], -1))


class Mixing(nn.Module):
    """A network in which only `inner` is a hidden layer. The others feed a sum or a softmax."""

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(4, name="stem")(x)
        x += nn.Dense(4, name="back")(nn.relu(nn.Dense(5, name="inner")(x)))
        return nn.Dense(1, name="out")(jnp.cumsum(nn.Dense(4, name="summed")(x), -1))


class Scanned(nn.Module):
    """A network of `nn.scan` blocks, of which only the first reads the stem."""

    class Block(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            return nn.relu(nn.Dense(4)(x)), None

    @nn.compact
    def __call__(self, x):
        blocks = nn.scan(
            self.Block, variable_axes={"params": 0}, split_rngs={"params": True}, length=2
        )
        return nn.Dense(1, name="out")(blocks()(nn.relu(nn.Dense(4, name="stem")(x)), None)[0])


class MLPWithWeightNorm(nn.Module):
    """A network with a constant, a flag for its mode, and features that have no slope at 0."""

    @nn.compact
    def __call__(self, x, train=False):
        x = x * self.variable("constants", "scale", jnp.ones, ()).value
        x = nn.relu(nn.Dense(4, name="hidden")(nn.WeightNorm(nn.Dense(4))(x)))
        x = nn.relu(nn.Dense(4, name="last")(nn.BatchNorm(use_running_average=not train)(x)))
        x = nn.Dropout(0.1)(x, deterministic=False) if train else x
        return nn.Dense(1, name="out")(x / jnp.sqrt((x**2).sum(-1, keepdims=True) + 1e-30))


class Regressor(Agent):
    network: type = static(Plain)

    def init(self, key, spec=None):
        return {
            "net": Net.create(
                self.network(), self.make_optimizer(0.1), key, jnp.zeros(2), with_target=True
            )
        }

    def act(self, state, observations):
        return state["net"](observations)

    def update(self, state, batch, key, step):
        def loss(state):
            return ((state["net"](batch.observations) - batch.actions) ** 2).mean(), {}

        return descend(state, "net", self.make_optimizer(0.1), loss)


def random_batch(rows=64, action_dim=1):
    rng = np.random.default_rng(0)
    shapes = [(rows, 2), (rows, action_dim), rows, rows, rows, (rows, 2)]
    return Batch(*(rng.uniform(-1, 1, shape).astype(np.float32) for shape in shapes))


def random_state(agent, seed, spec=None):
    """Returns a state in which no entry is zero, or equal to that entry for another seed."""
    rng, shapes = (
        np.random.default_rng(seed),
        jax.eval_shape(lambda: agent.init(jax.random.key(0), spec)),
    )

    def fill(x):
        return np.full(
            x.shape, seed + 7 if x.dtype.kind in "iu" else rng.normal(size=x.shape), x.dtype
        )

    return jax.tree.map(fill, shapes)


def edited(state, **changes):
    """`changes` maps the end of an array's name, with __ for /, to (index, value)."""
    arrays = {name: x.copy() for name, x in to_named(state).items()}
    for ending, (index, value) in changes.items():
        (name,) = (x for x in arrays if "/params/" in x and x.endswith(ending.replace("__", "/")))
        arrays[name][index] = value
    return from_named(state, arrays)


def changes(before, after):
    """Returns a mask of the entries that differ, for each array that has any."""
    old, new = to_named(before), to_named(after)
    return {name: old[name] != new[name] for name in old if (old[name] != new[name]).any()}
