"""Sets up one worker process for its stacks: data, simulators and compiled code."""
