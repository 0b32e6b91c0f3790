"""From what the user typed to this chip's metrics and passes."""
