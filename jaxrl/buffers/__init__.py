"""Replay for one run. A `Store` keeps transitions, and a `Sampler` chooses which rows to draw."""
