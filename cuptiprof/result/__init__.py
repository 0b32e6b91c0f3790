"""What a measurement ends in: the data, and the file that holds it."""

from cuptiprof.result.data import Finding, Grid, Launched, Point, Range, Result, Samples, Timeline, Value

__all__ = ["Finding", "Grid", "Launched", "Point", "Range", "Result", "Samples", "Timeline", "Value"]
