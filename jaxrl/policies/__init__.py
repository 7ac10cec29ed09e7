"""Loads, exports and scores stored policies, and records datasets with them."""
