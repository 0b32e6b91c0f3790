"""The only code that touches the CUDA driver API."""
