"""Computes statistics, tables and figures from result folders, without importing JAX."""
