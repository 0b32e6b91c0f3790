"""What to run: the workload grammar, the built-in kernels, and their buffers."""
