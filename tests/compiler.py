"""Tests spend most of their time compiling programs that then run only briefly.

So they compile in the quickest way, but for those that are about the code that users get.
"""

import importlib.metadata
import os

# JAX 0.10 still has its older code generator, which compiles in half the time.
_HAS_TWO_GENERATORS = importlib.metadata.version("jax").startswith("0.10.")
_OLDER_GENERATOR = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
QUICK = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    "XLA_FLAGS": _OLDER_GENERATOR * _HAS_TWO_GENERATORS,
}


def users_environment():
    """For a process that compiles as a user's does."""
    return {name: value for name, value in os.environ.items() if name not in QUICK}


def users_program(lowered):
    """Compiled with the fusions, and so with the copies and the memory, that a user gets."""
    return lowered.compile({"xla_cpu_use_fusion_emitters": True} if _HAS_TWO_GENERATORS else None)
