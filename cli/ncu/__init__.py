"""`cuptiprof ncu`."""

from .command import ncu

__all__ = ["ncu"]
