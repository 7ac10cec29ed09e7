"""Files, processes, the console, the machine and users' modules. It imports no JAX."""
