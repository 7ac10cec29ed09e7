"""The parts that `jaxrl regress` adds to training: its data, stepper and zero-shot scores."""
