"""Access-policy windows over a side's data."""

from __future__ import annotations

from collections.abc import Sequence

from cuptiprof.gpu.memory import AddressRange
from cuptiprof.units import format_bytes


def window_over(data: Sequence[AddressRange], most: int, avoiding: Sequence[AddressRange] = ()) -> AddressRange | None:
    """One window of at most `most` bytes: over all of the data if that can be done, else over its largest piece."""
    if not data:
        return None
    whole = AddressRange(min(piece.start for piece in data), max(piece.end for piece in data))
    largest = max(data, key=lambda piece: piece.size)
    for window in (whole, largest):
        if 0 < window.size <= most and not any(map(window.overlaps, avoiding)):
            return window
    return None


def why_no_window(side: str, data: Sequence[AddressRange], most: int) -> str:
    if not data:
        return unknown_data(side)
    return f"the {side}'s data is shared, or larger than a window's {format_bytes(most)}"


def unknown_data(side: str) -> str:
    return f"the {side}'s data is not known (list it in Launch(data=...))"
