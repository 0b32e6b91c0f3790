"""Measuring from Python. docs/reference.md describes the keywords."""

from cuptiprof.api.functions import contend, profile, reserve_sms, split, timeline
from cuptiprof.api.profiler import Profiler
from cuptiprof.api.recording import Recording, record

__all__ = ["Profiler", "Recording", "contend", "profile", "record", "reserve_sms", "split", "timeline"]
