"""The run axis, the steppers, the one loop, and the workers that run it."""
