"""Measuring from Python. docs/reference.md describes the keywords."""

from cuptiprof.api.functions import contend, profile, reserve_sms, split, timeline
from cuptiprof.api.profiler import Profiler

__all__ = ["Profiler", "contend", "profile", "reserve_sms", "split", "timeline"]
