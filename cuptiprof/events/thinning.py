"""Keeps a long trace within bounds: it is cut into parts, of which ever fewer are kept, evenly spread."""

from __future__ import annotations

PART_BYTES = 8 << 20  # of activity records: about 35,000 launches
MOST_PARTS = 12
_FIRST_BYTES = 1 << 19


def is_kept(part: int, latest: int) -> bool:
    """Whether a trace that has come as far as the part `latest` has that one. Both count from 0."""
    stride = 1 << (latest // MOST_PARTS).bit_length()
    return part % stride == 0


def is_worth_sampling(part: int, all_bytes: int) -> bool:
    """Whether the launches that come now are likely to be kept. Those in the first buffer of a lone part are not."""
    return part < MOST_PARTS or (is_kept(part, part) and all_bytes % PART_BYTES >= _FIRST_BYTES)
