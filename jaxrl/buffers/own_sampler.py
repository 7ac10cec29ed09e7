"""Creates the sampler that a config names, and tries it out before training."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.buffers.base import Available, Draw, Memory, Sampler
from jaxrl.config.settings import Settings
from jaxrl.errors import UserError, describe
from jaxrl.fields import Choice, checked, kind_and_options
from jaxrl.streams import root_key
from jaxrl.system.plugins import find_class


def make_sampler(choice: Choice) -> Sampler:
    """Returns the sampler for a value of `config.sampler`, with its options checked."""
    kind, options = kind_and_options(choice, default="")
    if ":" not in kind:
        raise UserError(
            "sampler must be a subclass of jaxrl.buffers.Sampler, its name as module:Class, or a "
            f"dict with either as its kind, but it is {choice!r}. Without one, rows are drawn "
            "evenly, or by their TD errors with --prioritized."
        )
    cls = find_class("sampler", kind, {}, Sampler)
    try:
        sampler: Sampler = checked(cls, options, "sampler option")
        hash(sampler)
    except TypeError as error:
        raise UserError(
            f"The sampler {kind} cannot be created ({error}). Give every option that has no "
            "default, and use numbers, text or tuples for them."
        ) from error
    return sampler


def description_of(choice: Choice) -> dict[str, Any]:
    """Returns the sampler's kind and all of its options, as a result folder records them."""
    kind, _ = kind_and_options(choice, default="")
    return {"kind": kind, **dataclasses.asdict(make_sampler(choice))}


def trial_draw(sampler: Sampler, settings: Settings, dataset_rows: int | None) -> Draw:
    """Traces each of the sampler's methods, and returns the shapes of a draw. Computes nothing.

    Raises:
        UserError: If a method raises, or returns something that training cannot use.
    """
    size = settings.batch_size

    def one_update(count: jax.Array) -> Draw:
        memory = jax.tree.map(jnp.asarray, sampler.init(settings.replay_buffer_size))
        form = _form_of(memory)
        written = sampler.inserted(memory, jnp.zeros(settings.num_envs, jnp.int32))
        key = root_key(0)
        draw = sampler.draw(memory, key, size, Available(count, dataset_rows, count), count)
        _require_usable(draw, size, has_dataset=dataset_rows is not None)
        updated = sampler.feedback(memory, draw, jnp.zeros(size))
        for method, returned in (("inserted", written), ("feedback", updated)):
            if _form_of(returned) != form:
                raise UserError(f"{method} must return a memory with the shapes and types of init.")
        return draw

    name = type(sampler).__name__
    try:
        shapes: Draw = jax.eval_shape(one_update, jax.ShapeDtypeStruct((), jnp.int32))
    except UserError as error:
        raise UserError(f"In the sampler {name}: {error}") from error
    except Exception as error:
        message = f"The sampler {name} fails: {describe(error).splitlines()[0].rstrip('.')}."
        if dataset_rows is None and "None" in message:
            message += " Without --prefill, available.dataset is None."
        raise UserError(message) from error
    return shapes


def _form_of(memory: Memory) -> Any:
    leaves = [jnp.asarray(x) for x in jax.tree.leaves(memory)]
    if any(jnp.issubdtype(x.dtype, jax.dtypes.prng_key) for x in leaves):
        raise UserError("A memory cannot hold a random key. Use the key that draw is given.")
    return jax.tree.structure(memory), [(x.shape, x.dtype) for x in leaves]


def _require_usable(draw: Any, size: int, has_dataset: bool) -> None:
    if not isinstance(draw, Draw) or (draw.buffer is None and draw.dataset is None):
        raise UserError("draw must return a jaxrl.buffers.Draw, as in Draw(buffer=rows).")
    kinds = (jnp.integer, jnp.integer, jnp.bool_, jnp.floating)
    for field, x, kind in zip(Draw._fields, draw, kinds, strict=True):
        if x is not None and (jnp.shape(x) != (size,) or not jnp.issubdtype(x.dtype, kind)):
            raise UserError(
                f"Draw.{field} must have shape (size,) and type {kind.__name__}, but for a size "
                f"of {size} it is {jnp.result_type(x)}{list(jnp.shape(x))}."
            )
    if has_dataset and draw.dataset is None:
        raise UserError("It never sets Draw.dataset, so --prefill would have no effect.")
    if not has_dataset and draw.dataset is not None:
        raise UserError("It sets Draw.dataset, so it needs a dataset. Give one as --prefill.")
    if (draw.buffer is not None and draw.dataset is not None) != (draw.from_dataset is not None):
        raise UserError(
            "Set Draw.from_dataset when both buffer and dataset are set, and only then."
        )
