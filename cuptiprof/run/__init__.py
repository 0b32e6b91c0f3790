"""Measures a command: the supervisor outside it, and the start and end of each of its processes."""
