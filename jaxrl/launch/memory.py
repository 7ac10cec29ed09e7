"""What simulators and buffers take of the memory, and what to say when it has run out."""

import contextlib
import errno
import functools
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import psutil

from jaxrl.errors import UserError, describe
from jaxrl.streams import root_key
from jaxrl.system.machine import process_limit

if TYPE_CHECKING:  # a node that only supervises a worker imports no JAX
    from jaxrl.envs import EnvMaker
    from jaxrl.training.regime import Regime

# Simulators are made until there are this many, or they have taken this much memory or time.
_MOST_MADE, _ENOUGH_BYTES, _ENOUGH_SECONDS = 64, 32 * 2**20, 0.5
# How XLA, C++ and Python's threads report a lack of memory, which has no exception of its own.
_OUT_OF_MEMORY = ("out of memory", "cannot allocate memory", "bad_alloc", "can't start new thread")


def simulator_bytes(make_env: "EnvMaker") -> int:
    """Estimates the memory of one more environment, once its library has been loaded."""
    import jax

    from jaxrl.envs.jax_task import JaxTask

    process, made, grown = psutil.Process(), 0, 0
    before, deadline = process.memory_info().rss, time.monotonic() + _ENOUGH_SECONDS
    with contextlib.ExitStack() as held:
        while True:
            try:
                env = make_env()
            except UserError:  # some simulators allow only one to a process
                return int(grown // max(made, 1))
            held.callback(env.close)
            if isinstance(env, JaxTask):
                key = jax.eval_shape(root_key, 0)
                episode = jax.eval_shape(env.reset, key)
                # A step holds the state before it and the one after it.
                return 2 * _bytes_of(episode)
            with contextlib.suppress(Exception):  # the run that meets this reports it
                env.try_out()
            made, grown = made + 1, max(process.memory_info().rss - before, 0)
            if made == _MOST_MADE or grown >= _ENOUGH_BYTES or time.monotonic() > deadline:
                return int(grown // made)


def replay_bytes(regime: "Regime", capacity: int) -> tuple[int, int]:
    """Returns the bytes of one run's rows with its sampler's memory, and of its ring of frames."""
    import jax

    from jaxrl.training.frame_store import first_size

    spec, kept = regime.spec, sampler_bytes(regime, capacity)
    if not (spec.frames and capacity):
        return capacity * spec.transition_bytes + kept, 0
    rows = _bytes_of(jax.eval_shape(lambda: regime.store().init(spec, capacity)))
    return rows + kept, first_size(regime, capacity) * spec.frame_tree.frame_bytes


def sampler_bytes(regime: "Regime", capacity: int) -> int:
    """Returns the size of what one run's sampler keeps, such as the priorities of a prefill."""
    import jax

    try:
        kept = jax.eval_shape(functools.partial(regime.sampler_memory, capacity))
    except Exception:  # the user's own sampler, whose trial will say what is wrong with it
        return 0
    return _bytes_of(kept)


def _bytes_of(shapes: object) -> int:
    """Returns the size of the arrays that a tree of shapes and dtypes describes."""
    import jax

    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))


@contextlib.contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    """Turns a failure to get memory, on the host or on a device, into a `UserError`."""
    try:
        yield
    except (MemoryError, OSError, RuntimeError, ValueError) as error:
        has_words = any(words in str(error).lower() for words in _OUT_OF_MEMORY)
        has_code = isinstance(error, OSError) and error.errno == errno.ENOMEM
        if not (isinstance(error, MemoryError) or has_code or has_words):
            raise
        detail = describe(error).splitlines()[0][:200].rstrip(".: ")
        raise UserError(
            f"Memory ran out ({detail}).{limit_remark()} With more memory, the same command goes "
            "on from the last checkpoint. A new folder needs less with a lower "
            "--replay_buffer_size, --vmap_width, --num_envs or --batch_size."
        ) from error


def limit_remark() -> str:
    """Returns a space and a sentence about the limit on each process's memory, if there is one."""
    limit = process_limit()
    return f" {limit.command} allows a process {limit.size / 2**30:,.1f} GiB." if limit else ""
