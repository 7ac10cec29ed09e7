"""What `--dry_run` does: it times a few steps, and works out the time, memory and disk."""
