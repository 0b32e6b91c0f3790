"""Measurements of work that cuptiprof launches itself. Each has a `Mode`, and drives the engine's loop."""
