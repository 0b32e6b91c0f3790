"""The built-in kernels, as PTX files."""
