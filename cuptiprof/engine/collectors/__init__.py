"""What the loop drives: ways to read counters, kernel times and source lines."""
