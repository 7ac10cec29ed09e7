"""Steppers advance a stack: on a host environment, on one written in JAX, or on a dataset."""
