"""The programs that race. Each takes a `Work` as its argument, and runs until it is ended."""
