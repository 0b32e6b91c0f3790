"""What a measurement ends in: the data, and the file that holds it."""

from cuptiprof.result.data import (
    GRAPH,
    NO_REQUESTS,
    UNDEFINED,
    Cause,
    Finding,
    Grid,
    Launched,
    Line,
    Point,
    Process,
    Range,
    Result,
    Samples,
    SharingPlan,
    Timeline,
    Value,
)
from cuptiprof.result.settings import RangeSettings, Section

__all__ = [
    "GRAPH",
    "NO_REQUESTS",
    "UNDEFINED",
    "Cause",
    "Finding",
    "Grid",
    "Launched",
    "Line",
    "Point",
    "Process",
    "Range",
    "RangeSettings",
    "Result",
    "Samples",
    "Section",
    "SharingPlan",
    "Timeline",
    "Value",
]
