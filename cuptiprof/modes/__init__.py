"""The kinds of measurement. Each has a `Mode` with its own options, and drives the engine's loop."""
