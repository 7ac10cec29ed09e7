"""Arrays that all the workers of a launch read from one place in memory."""

import dataclasses
import math
import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.system.processes import shared_memory_file

_ALIGNMENT = 64  # XLA uses a host array in place only if it starts on such a boundary
_VALUES_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True, eq=False)
class SharedArrays:
    """A pytree of arrays in an unnamed file, which is freed when its last holder ends.

    This object can be sent to any process that inherits `descriptor`.
    """

    descriptor: int
    structure: Any
    layout: Sequence[tuple[int, tuple[int, ...], np.dtype]]  # each array's offset, shape and dtype

    @classmethod
    def create(cls, tree: Any) -> Self:
        """Copies arrays into shared memory, a few rows at a time.

        Images stay uint8, frame numbers stay int32, and all else becomes float32.
        """
        arrays, structure = jax.tree.flatten(tree)
        layout = []
        try:
            with open(shared_memory_file("jaxrl-dataset"), "wb") as file:
                for array in arrays:
                    dtype = np.dtype(
                        array.dtype if array.dtype in (np.uint8, np.int32) else np.float32
                    )
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    layout.append((file.tell(), array.shape, dtype))
                    for piece in _pieces(array):
                        file.write(np.ascontiguousarray(piece, dtype).data)
                file.flush()
                shared = cls(os.dup(file.fileno()), structure, layout)
        except OSError as error:
            raise UserError(f"There is no room for the dataset: {error.strerror}.") from error
        weakref.finalize(shared, os.close, shared.descriptor)
        return shared

    def on_host(self) -> Any:
        """Returns the pytree as read-only NumPy views of the shared memory."""
        memory = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)
        views = (
            np.frombuffer(memory, dtype, math.prod(shape), offset).reshape(shape)
            for offset, shape, dtype in self.layout
        )
        return jax.tree.unflatten(self.structure, views)

    def shapes(self) -> Any:
        """Returns the arrays' shapes and types, for tracing."""
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self.on_host())

    def on_device(self) -> Any:
        """Returns the pytree as JAX arrays. On a CPU they use the shared memory, with no copy."""
        return jax.device_put(self.on_host(), may_alias=True)


def _pieces(array: Any) -> Iterator[np.ndarray]:
    """Yields an array's rows. It needs only a shape and slices, as `PickedFrames` has."""
    rows = max(_VALUES_AT_ONCE // max(math.prod(array.shape[1:]), 1), 1)
    return (array[start : start + rows] for start in range(0, array.shape[0], rows))
