"""Tests spend most of their time compiling programs that then run only briefly.

So they leave out the back end's optimisation, but for those that are about the code that users get.
"""

import os

from jaxrl.machine import this_machine

MACHINE = this_machine()
ON_GPU = MACHINE.platform == "gpu"
# What every program with a matmul takes there, for cuBLAS.
WORKSPACE_BYTES = 2**25 * ON_GPU
# Bounds are for float32, which a GPU's default matmuls fall short of. Processes share the GPU.
FOR_A_GPU = {"JAX_DEFAULT_MATMUL_PRECISION": "highest", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

# Not JAX 0.10's older code generator, which is quicker still: unoptimised, it has given false NaNs.
QUICK = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    "XLA_FLAGS": "--xla_cpu_parallel_codegen_split_count=1",
}


def users_environment():
    """For a process that compiles as a user's does."""
    return {name: value for name, value in os.environ.items() if name not in QUICK}
