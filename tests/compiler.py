"""Tests spend most of their time compiling programs that then run only briefly.

So on a CPU they compile in the quickest way, but for those that are about the code that users get.
With TEST_AS_USERS=1 they all compile as users do.
"""

import importlib.metadata
import os

from jaxrl.system.machine import this_machine

MACHINE = this_machine()
ON_GPU = MACHINE.platform == "gpu"
# What every program with a matmul takes there, for cuBLAS.
WORKSPACE_BYTES = 2**25 * ON_GPU

# JAX 0.10 still has its older code generator, which compiles in half the time. Unoptimised, it can
# round one expression differently in two kernels, which makes the gradient of its `min` NaN.
# `Critics` and `Remodelled` guard against the known cases. If only a test meets a NaN, try
# TEST_AS_USERS=1.
_HAS_TWO_GENERATORS = importlib.metadata.version("jax").startswith("0.10.")
_QUICK = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    "XLA_FLAGS": "--xla_cpu_parallel_codegen_split_count=1"
    + " --xla_cpu_use_fusion_emitters=false" * _HAS_TWO_GENERATORS,
}
# Bounds are for float32, which a GPU's default matmuls fall short of. Processes share the GPU.
_FOR_A_GPU = {"JAX_DEFAULT_MATMUL_PRECISION": "highest", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_FOR_A_CPU = {} if os.environ.get("TEST_AS_USERS") else _QUICK
ENVIRONMENT = _FOR_A_GPU if ON_GPU else _FOR_A_CPU


def users_environment():
    """For a process that compiles as a user's does."""
    left_out = (*_QUICK, "JAX_DEFAULT_MATMUL_PRECISION")
    return {name: value for name, value in os.environ.items() if name not in left_out}


def users_program(lowered):
    """Compiled with the fusions, and so with the copies and the memory, that a user gets."""
    return lowered.compile({"xla_cpu_use_fusion_emitters": True} if _HAS_TWO_GENERATORS else None)
