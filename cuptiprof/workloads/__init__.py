"""What to run: the workload grammar, kernel files, the built-in kernels, and their buffers."""
