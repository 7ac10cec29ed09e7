"""Stored policies: loading, exporting, scoring, and recording datasets with them."""
