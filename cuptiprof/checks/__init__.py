"""Checks of this machine: whether it can profile, and whether its counters give known answers."""
