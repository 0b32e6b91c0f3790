"""Reading and rewriting kernel files: PTX, cubins and CUDA source."""
