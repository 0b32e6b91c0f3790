"""The flame graph by module. A box is as wide as its kernels' time, with that of the modules inside it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from cuptiprof.analysis import kernel_summary
from cuptiprof.analysis.owners import Part, row_name
from cuptiprof.export.markup import escape, to_html
from cuptiprof.export.module_paths import nested_names
from cuptiprof.names import shortening
from cuptiprof.report import cells
from cuptiprof.report.document import Text
from cuptiprof.result import Result
from cuptiprof.result.owners import BACKWARD, FORWARD
from cuptiprof.units import format_time

_OTHER = "neither"
_COLOURS = {FORWARD: "c0", BACKWARD: "c4", _OTHER: "c6"}  # classes in page.css
_NARROWEST_PCT, _NARROWEST_NAMED_PCT = 0.05, 1.5
_NAME_LENGTH = 44
_CAPTION = (
    "A box is as wide as its kernels' time, with that of the modules below it. Its stripe splits that time by pass. "
    "Ops are in italics, and * stands for layers that repeat. Point at a box for its figures."
)


@dataclass
class _Box:
    """A module, or one op of a module."""

    name: str = ""
    path: str = ""
    is_op: bool = False
    times: Counter[str] = field(default_factory=Counter)  # in ns, by the keys of _COLOURS
    inside: dict[tuple[str, bool], _Box] = field(default_factory=dict)

    def child(self, name: str, path: str, *, is_op: bool = False) -> _Box:
        return self.inside.setdefault((name, is_op), _Box(name, path, is_op))


def draw_flame(result: Result) -> str:
    """Empty for a result that has no modules."""
    if not kernel_summary.has_owners(result) or not kernel_summary.is_by_kernel(result):
        return ""
    parts, steps = _parts_and_steps(result)
    root = _tree(parts)
    if not any(part.owner and part.owner.folded for part in parts) or (whole_ns := root.times.total()) <= 0:
        return ""
    levels = defaultdict(list)
    for box, depth, start_ns in _placed(root):
        levels[depth].append(_drawn(box, start_ns, whole_ns, steps))
    legend = (f'<span><i class="{colour}"></i>{key}</span>' for key, colour in _COLOURS.items() if root.times[key])
    return (
        f"<figure><figcaption>Kernels by module: {_time(whole_ns, steps)}</figcaption>"
        f'<div class="legend">{"".join(legend)}</div><div class="flame">'
        + "\n".join(f"<div>{''.join(levels[depth])}</div>" for depth in sorted(levels))
        + f"</div></figure>{to_html([Text(_CAPTION, quiet=True)])}"
    )


def _parts_and_steps(result: Result) -> tuple[list[Part], int | None]:
    """Returns the launches that the tables sum, and the number of steps that they are from."""
    if not (events := result.events) or not kernel_summary.is_sampled(result):
        return list(kernel_summary.parts_of(result)), None
    from cuptiprof.analysis.program import lanes, summary  # which load numpy

    parts = [part for lane in lanes.lanes(events) for part in summary.parts_of(events, lane.steady_places)]
    return parts, lanes.step_count(events)


def _tree(parts: Sequence[Part]) -> _Box:
    """A kernel that no op launched is a leaf under its own name."""
    root = _Box()
    short = shortening.of_kernels((part.kernel for part in parts if not (part.owner and part.owner.op)), _NAME_LENGTH)
    for part in parts:
        module, boxes = row_name("module", part), [root]
        for depth, name in enumerate(nested_names(module), 1):
            boxes.append(boxes[-1].child(name, ".".join(module.split(".")[:depth])))
        op = (part.owner and part.owner.op) or short[part.kernel]
        boxes.append(boxes[-1].child(op, f"{module}: {op}", is_op=True))
        stage = part.owner.stage if part.owner and part.owner.stage in _COLOURS else _OTHER
        for box in boxes:
            box.times[stage] += round(part.time_ns)
    return root


def _placed(root: _Box) -> Iterator[tuple[_Box, int, int]]:
    """Yields each box that is wide enough to see, with its depth and its start. The longest is on the left."""
    waiting = [(root, 0, 0)]
    while waiting:
        outer, depth, start_ns = waiting.pop()
        for box in sorted(outer.inside.values(), key=lambda box: -box.times.total()):
            if 100 * box.times.total() >= _NARROWEST_PCT * root.times.total():
                yield box, depth, start_ns
                waiting.append((box, depth + 1, start_ns))
            start_ns += box.times.total()


def _drawn(box: _Box, start_ns: int, whole_ns: int, steps: int | None) -> str:
    time_ns = box.times.total()
    share_pct = 100 * time_ns / whole_ns
    lines = [box.path, f"{_time(time_ns, steps)}, {cells.percent(share_pct)} of the kernels' time"]
    if backward_ns := box.times[BACKWARD]:
        lines.append(f"backward: {_time(backward_ns, steps)}, {cells.percent(100 * backward_ns / time_ns)} of it")
    style = f"left:{100 * start_ns / whole_ns:.2f}%;width:{share_pct:.2f}%;{_stops(box.times, time_ns)}"
    tag, title = "i" if box.is_op else "b", "&#10;".join(map(escape, lines))
    label = escape(box.name.lstrip("_")) if share_pct >= _NARROWEST_NAMED_PCT else ""
    return f'<{tag} style="{style}" title="{title}">{label}</{tag}>'


def _stops(times: Mapping[str, int], time_ns: int) -> str:
    """Returns where in a box's stripe the colour of the forward pass ends, and where that of the backward pass does."""
    forward, backward = (100 * times[stage] / time_ns for stage in (FORWARD, BACKWARD))
    return f"--f:{forward:.0f}%;--b:{forward + backward:.0f}%"


def _time(time_ns: int, steps: int | None) -> str:
    return f"{format_time(time_ns / steps)} a step" if steps else format_time(time_ns)
