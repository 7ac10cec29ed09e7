"""Finds and reads results: jaxrl's folders, published tables and other programs' logs."""
