"""Replay buffers: pure functions over arrays on the device, for one run."""
