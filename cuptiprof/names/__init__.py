"""Kernel names: demangled, spelled as ncu does, shortened for tables, and matched."""
