"""Statistics, tables and figures from result folders. It imports no JAX."""
