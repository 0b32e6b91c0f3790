"""What a measurement ends in: the data, and the file that holds it."""

from cuptiprof.result.data import (
    GRAPH,
    NO_REQUESTS,
    UNDEFINED,
    Finding,
    Grid,
    Launched,
    Point,
    Process,
    Range,
    Result,
    Samples,
    Timeline,
    Value,
)
from cuptiprof.result.settings import RangeSettings, Section

__all__ = [
    "GRAPH",
    "NO_REQUESTS",
    "UNDEFINED",
    "Finding",
    "Grid",
    "Launched",
    "Point",
    "Process",
    "Range",
    "RangeSettings",
    "Result",
    "Samples",
    "Section",
    "Timeline",
    "Value",
]
