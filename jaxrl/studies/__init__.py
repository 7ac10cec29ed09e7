"""Grids and random searches from one config file, on one machine or a cluster."""
