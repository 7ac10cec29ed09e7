"""Evaluators, which score a stack's policies while it trains."""
