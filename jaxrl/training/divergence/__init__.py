"""Explains a run that has turned NaN or infinite.

`watch` copies a stack now and then. If it goes wrong, `search` makes the updates since then again,
one at a time. The result is one of `findings`, with the inputs of the guilty call as one of
`scenes`. `jaxrl debug` repeats that call, and `origins` follows the value back to its line.
"""
