"""Takes a stack from one task of a sequence to the next, and clears what the user has chosen."""

from collections.abc import Collection

import jax

from jaxrl.networks import State
from jaxrl.plasticity.weights import reset_moments, weights_of
from jaxrl.training import normalizers
from jaxrl.training.stack import Stack

TEMPERATURE = "temp"  # the net that holds it, in every agent that has one


@jax.jit
def _with_fresh_optimizers(state: State, fresh: State) -> State:
    return reset_moments(state, dict.fromkeys(weights_of(state), True), fresh, step_count=True)


def clear(stack: Stack, parts: Collection[str]) -> None:
    """Clears the `parts` of `--switch_clears` in every live slot, and restarts schedules.

    No row of the buffer is touched: `Regime.cleared_steps` keeps the old ones from being drawn.
    """
    stack.follow_schedules(intervened=list(stack.seeds))
    for slot in stack.seeds:
        if "buffer" in parts:
            stack.put_sampler_memory(slot, {})
        run = stack.take(slot)
        if "optimizer" in parts or "temperature" in parts:
            fresh = stack.fresh_state(slot)
            if "optimizer" in parts:
                run = run._replace(state=_with_fresh_optimizers(run.state, fresh))
            if "temperature" in parts and TEMPERATURE in fresh:
                run = run._replace(state={**run.state, TEMPERATURE: fresh[TEMPERATURE]})
        if "normalizers" in parts:
            unseen = normalizers.starting(run.agent, stack.regime, {}, stack.dataset)
            run = run._replace(normalizers=unseen)
        stack.put(slot, run)
