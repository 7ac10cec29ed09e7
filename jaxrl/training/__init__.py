"""Trains a stack of runs in one process. Start reading at loop.py."""
