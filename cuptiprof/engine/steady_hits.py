"""Works out how many sectors the SMs read in the pass that counted their hits.

Hits and reads never fit one pass. From Hopper on, requests for one line are merged before L2, so a GEMM's reads differ
by several percent from one pass to the next. What L2 delivers does fit beside the hits.
"""

from __future__ import annotations

from collections.abc import Mapping

from cuptiprof.formulas import CODE_FETCHES, DELIVERED, SM_READS

_STRAY_SECTORS = 2048


def reads_beside_hits(counts: Mapping[str, float], *, may_have_copies: bool) -> float:
    """L2 also delivers code, whose count is steady, and copies, which have none. Where it agrees, SM_READS is exact."""
    reads, delivered, code = counts[SM_READS], counts[DELIVERED], counts[CODE_FETCHES]
    differs = abs(delivered - code - reads) > code + _STRAY_SECTORS
    return delivered - code if differs and not may_have_copies else reads
