"""The state that L2 is put in before a range."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class CachePolicy:
    """What is done to L2 once memory has been restored, since a restore passes through L2 itself."""

    name: str
    empties: bool = False
    fills: bool = False  # with the work's own data, by running it once unmeasured

    def prepare(self, empty: Callable[[], object], fill: Callable[[], object] | None = None) -> None:
        """Give no `fill` where the work cannot be called from here. The loop then replays it, if `fills`."""
        if self.empties:
            empty()
        if self.fills and fill:
            fill()

    def must_clean(self, *, whole_context: bool) -> bool:
        """Whether L2 must be emptied after a restore, whose dirty lines would else be written out during the range.

        `keep` spares it after a restore of workloads' own buffers, since their other data is still there.
        """
        return not self.empties and (self.fills or whole_context)

    def among_others(self) -> CachePolicy:
        """For work that takes turns with other work: a warm cache then holds its data and nothing of theirs."""
        return replace(self, empties=self.empties or self.fills)


COLD = CachePolicy("cold", empties=True)
WARM = CachePolicy("warm", fills=True)
KEEP = CachePolicy("keep")
POLICIES = {policy.name: policy for policy in (COLD, WARM, KEEP)}

DEFAULTS = {
    "replayed ranges": COLD,
    "single launches": COLD,
    "ranges that run once": KEEP,
    "contention": WARM,
    "timeline": COLD,
}
