"""Files, processes, the console, the machine and users' modules. Importing them loads no JAX."""
