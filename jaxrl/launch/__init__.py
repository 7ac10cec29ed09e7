"""From a config to jobs in worker processes: checks, the folder, the layout, and progress."""
