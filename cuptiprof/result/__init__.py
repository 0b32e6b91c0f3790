"""What a measurement ends in: the data, and the file that holds it."""

from cuptiprof.result.data import (
    NO_REQUESTS,
    UNDEFINED,
    Finding,
    Grid,
    Launched,
    Point,
    Range,
    Result,
    Samples,
    Timeline,
    Value,
)
from cuptiprof.result.settings import RangeSettings

__all__ = [
    "NO_REQUESTS",
    "UNDEFINED",
    "Finding",
    "Grid",
    "Launched",
    "Point",
    "Range",
    "RangeSettings",
    "Result",
    "Samples",
    "Timeline",
    "Value",
]
