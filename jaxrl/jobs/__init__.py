"""What one worker process sets up for its stacks: data, simulators and compiled code."""
