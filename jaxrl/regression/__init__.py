"""What `jaxrl regress` adds to the loop: its data, its stepper, and zero-shot scores."""
