"""Which of a command's processes, launches and ranges are to be measured."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from cuptiprof import keywords
from cuptiprof.errors import shown
from cuptiprof.events.nvtx_filter import NvtxFilter, parse_expression
from cuptiprof.expressions import Expression
from cuptiprof.keywords import Keywords
from cuptiprof.names.demangle import demangle
from cuptiprof.names.spellings import SPELLINGS
from cuptiprof.result import GRAPH

_MOST = 1 << 62


class ProcessRule(NamedTuple):
    """An executable's name, or a pattern in it, to measure or to leave out."""

    name: str | Expression
    excludes: bool

    @classmethod
    def read(cls, text: str) -> ProcessRule:
        name = text.removeprefix("exclude:")
        pattern = keywords.pattern("process", name) if name.startswith("regex:") else None
        return cls(pattern or name, excludes=name != text)

    def matches(self, executable: str) -> bool:
        return self.name == executable if isinstance(self.name, str) else self.name.found_in(executable)


@dataclass(frozen=True)
class Choice:
    """The filters, in the order in which they apply. Counts run over all of the command's processes."""

    children: bool
    processes: tuple[ProcessRule, ...]
    from_start: bool | None  # None takes no notice of cudaProfilerStart and Stop
    skip_before_match: int
    nvtx: NvtxFilter
    kernel: Expression | None
    name_base: str | None  # the form of name that `kernel` is searched in
    invocation: Expression | None  # of a launch's number among those of its name and shape
    skip: int
    count: int | None
    count_by: str  # skip and count apply to all, to each gpu, or to each shape

    @classmethod
    def read(cls, given: Keywords) -> Choice:
        invocation = given["invocation"]
        return cls(
            children=not given["no_children"],
            processes=tuple(map(ProcessRule.read, given["process"])),
            from_start=given["profile_from_start"],
            skip_before_match=keywords.whole("skip_before_match", given["skip_before_match"], 0, _MOST) or 0,
            nvtx=NvtxFilter(*(tuple(map(parse_expression, given[name])) for name in ("nvtx_include", "nvtx_exclude"))),
            kernel=keywords.kernel_pattern("kernel", given["kernel"]),
            name_base=given["kernel_name_base"],
            invocation=invocation and Expression(invocation, called=f"invocation={shown(invocation)}", whole=True),
            skip=keywords.whole("launch_skip", given["launch_skip"], 0, _MOST) or 0,
            count=keywords.whole("launch_count", given["launch_count"], 1, _MOST),
            count_by=given["count_by"] or "all",
        )

    @property
    def goes_by_number(self) -> bool:
        return bool(self.skip_before_match or self.invocation or self.skip or self.count)

    def matches(self, symbol: str | None) -> bool | None:
        """Whether `kernel` takes a launch, or with no symbol a graph. None if there is no such filter."""
        spell = SPELLINGS.get(self.name_base or "", demangle)
        return self.kernel.found_in(spell(symbol) if symbol else GRAPH) if self.kernel else None

    def takes_process(self, executable: str, *, is_child: bool) -> bool:
        """The first rule that matches decides."""
        if is_child and not self.children:
            return False
        matching = next((rule for rule in self.processes if rule.matches(executable)), None)
        return not matching.excludes if matching else all(rule.excludes for rule in self.processes)
