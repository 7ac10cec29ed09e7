"""Arrays that all the workers of a launch read from one place in memory."""

import dataclasses
import math
import mmap
import os
import weakref
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np

from jaxrl.errors import UserError
from jaxrl.system.processes import shared_memory_file

_ALIGNMENT = 64  # XLA uses a host array in place only if it starts on such a boundary


@dataclasses.dataclass(frozen=True, eq=False)
class SharedArrays:
    """A pytree of float32 arrays in a file with no name, which ends with its last holder.

    A process that inherits `descriptor` can be sent this object.
    """

    descriptor: int
    structure: Any
    layout: Sequence[tuple[int, tuple[int, ...]]]  # each array's offset and shape

    @classmethod
    def create(cls, tree: Any) -> Self:
        arrays, structure = jax.tree.flatten(tree)
        layout = []
        try:
            with open(shared_memory_file("jaxrl-dataset"), "wb") as file:
                for array in arrays:
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    layout.append((file.tell(), array.shape))
                    file.write(np.ascontiguousarray(array, np.float32).data)
                file.flush()
                shared = cls(os.dup(file.fileno()), structure, layout)
        except OSError as error:
            raise UserError(f"There is no room for the dataset: {error.strerror}.") from error
        weakref.finalize(shared, os.close, shared.descriptor)
        return shared

    def on_host(self) -> Any:
        """Read-only views."""
        memory = mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)
        views = (
            np.frombuffer(memory, np.float32, math.prod(shape), offset).reshape(shape)
            for offset, shape in self.layout
        )
        return jax.tree.unflatten(self.structure, views)

    def shapes(self) -> Any:
        """Returns the arrays' shapes and types, for tracing."""
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self.on_host())

    def on_device(self) -> Any:
        """On a CPU, these are the shared bytes themselves."""
        return jax.device_put(self.on_host(), may_alias=True)
