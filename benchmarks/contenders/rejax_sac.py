"""rejax's SAC, vmapped over seeds: its own training iteration in a loop, with no evaluation."""

import itertools
from typing import Any

import jax
from rejax import SAC

from benchmarks.work import Reporter, Work

STEPS_PER_CALL = 25


def _strongly_typed(state: Any) -> Any:
    # Weak types change from call to call, and each change would compile the loop again.
    return jax.tree.map(lambda x: jax.numpy.asarray(x, x.dtype), state)


def main() -> None:
    work, report = Work.from_argument(), Reporter()
    algorithm = SAC.create(
        env=work.env_name.removeprefix("gymnax/"),
        num_envs=1,
        buffer_size=work.replay_buffer_size,
        fill_buffer=0,
        batch_size=work.batch_size,
        num_epochs=work.updates_per_step,
        hidden_layer_sizes=work.hidden_dims,
        polyak=0.995,
    )

    def steps(state: Any) -> Any:
        return jax.lax.fori_loop(
            0, STEPS_PER_CALL, lambda _, x: algorithm.train_iteration(x), state
        )

    keys = jax.random.split(jax.random.PRNGKey(0), work.num_seeds)
    states = jax.jit(lambda: _strongly_typed(jax.lax.map(algorithm.init_state, keys)))()
    advance = jax.jit(lambda states: _strongly_typed(jax.vmap(steps)(states)))
    for calls in itertools.count(1):
        states = jax.block_until_ready(advance(states))
        report(calls * STEPS_PER_CALL * work.num_seeds)


if __name__ == "__main__":
    main()
