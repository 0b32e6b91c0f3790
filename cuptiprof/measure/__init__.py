"""Measuring: start-up, the replay loop, and the experiments built on it."""
