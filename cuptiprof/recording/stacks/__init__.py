"""Finds the op, the module and the line of a launch, from the call stack of the thread that makes it."""
