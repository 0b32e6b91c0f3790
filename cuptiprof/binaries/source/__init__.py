"""Kernels in `.cu` files: the two compilers, the choice between them, and the cache of what they build."""
