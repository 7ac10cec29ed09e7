"""Runs the checks that every built-in agent passes on an agent of your own."""

from jaxrl.testing.checks import check_agent, check_functions

__all__ = ["check_agent", "check_functions"]
