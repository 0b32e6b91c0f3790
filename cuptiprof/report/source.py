"""`--source`'s report: the lines that matter, and for a page the source around them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from cuptiprof.analysis.contention import ContentionPoint, contention_points
from cuptiprof.report import cells
from cuptiprof.report.document import Block, Heading, Table, Text
from cuptiprof.result import Grid, Line, Range, Result
from cuptiprof.units import format_time

# What a warp is doing, for each of the hardware's reasons.
STALLS = {
    "long_scoreboard": "global memory",
    "short_scoreboard": "on-chip memory",
    "lg_throttle": "memory queue",
    "mio_throttle": "on-chip queue",
    "tex_throttle": "texture queue",
    "math_pipe_throttle": "busy math unit",
    "wait": "last result",
    "barrier": "barrier",
    "membar": "fence",
    "drain": "stores at exit",
    "gmma": "tensor cores",
    "warpgroup_arrive": "its warp group",
    "imc_miss": "constants",
    "no_instructions": "instructions",
    "branch_resolving": "a branch",
    "dispatch_stall": "dispatch",
    "sleeping": "sleep",
    "misc": "other",
    "not_selected": "its turn",
    "selected": "nothing",
}
_MOST_LINES, _MOST_GRIDS = 8, 5
_LEAST_SHARE, _NOTABLE_WASTE = 0.01, 1.1
_PLACE_WIDTH = 28
_NO_LINES = (
    "Code without line info is shown by offset. For lines, build it with nvcc -lineinfo; NVIDIA's libraries have none."
)
_WAITS = "A wait is charged to the line that needs the result, which may come after the one that asked for it."


def describe(result: Result, *, full: bool) -> Iterator[Block]:
    featured = _featured(result, full=full)
    shown = [grid for _, grid in featured]
    if points := contention_points(result):
        for point in points if full else points[-1:]:
            yield from _gains(point, full=full)
    else:
        for each, grid in featured:
            yield from _lines(each, grid, full=full)
    if not shown:
        return
    yield Text(_WAITS, quiet=True)
    if any(line.kernel and line.samples >= _LEAST_SHARE * grid.sample_count for grid in shown for line in grid.lines):
        yield Text(_NO_LINES, quiet=True)
    if not points and (more := len(_featured(result, full=True)) - len(shown)):
        yield Text(f"--full shows the lines of {more} more.", quiet=True)


def _featured(result: Result, *, full: bool) -> list[tuple[Range, Grid]]:
    if points := contention_points(result):
        return [(point.contended, point.victims[1]) for point in points[-1:] if point.victims[1].lines]
    grids = [(each, grid) for each in result.measured_ranges for grid in each.grids if grid.lines]
    return grids if full else sorted(grids, key=lambda pair: -(pair[1].duration_ns.median or 0))[:_MOST_GRIDS]


def _title(each: Range, grid: Grid) -> str:
    title = cells.clipped(cells.title(each), 60)
    return title if len(each.grids) == 1 else f"{grid.name}, in {title}"


def _lines(each: Range, grid: Grid, *, full: bool) -> Iterator[Block]:
    total = grid.sample_count
    matter = [line for line in grid.lines if line.samples >= _LEAST_SHARE * total or _waste(line)]
    kept = grid.lines if full else sorted(matter, key=lambda line: not _waste(line))[:_MOST_LINES]
    rows = [
        (_place(line), _share(line.samples, total), _main_stall(line.stalls), _waste(line), _text(line))
        for line in grid.lines
        if line in kept
    ]
    yield Heading(f"Lines of {_title(each, grid)}")
    yield _without_empty_columns(("line", "samples", "waits for", "excess", "source"), rows, "lrlll")
    yield from _footnotes(each, grid, kept)


def _gains(point: ContentionPoint, *, full: bool) -> Iterator[Block]:
    """Each line's time is its share of the samples, times the victim's busy time."""
    alone, contended = point.victims
    before, after = _times(alone), _times(contended)
    lines = {line.place: line for line in (*alone.lines, *contended.lines)}
    if not lines:
        return
    places = sorted(lines, key=lambda place: before.get(place, 0) - after.get(place, 0))
    least = _LEAST_SHARE * (alone.duration_ns.median or 0)
    if not full:
        places = [each for each in places if max(before.get(each, 0), after.get(each, 0)) >= least][:_MOST_LINES]
    rows = []
    for place in places:
        was, now, line = before.get(place, 0), after.get(place, 0), lines[place]
        gain = "+" * (now >= was) + format_time(now - was)
        rows.append((_place(line), format_time(was), format_time(now), gain, _main_stall(line.stalls), _text(line)))
    where = f"[{cells.point_text(point.contended.point)}] " if point.contended.point else ""
    yield Heading(f"{where}The victim's lines, by the time that each gained")
    yield _without_empty_columns(("line", "alone", point.word, "gained", "waits for", "source"), rows, "lrrrll")
    yield from _footnotes(point.contended, contended, [lines[place] for place in places])


def _times(grid: Grid) -> dict[str, float]:
    return {line.place: grid.time_of(line) or 0 for line in grid.lines}


def _footnotes(each: Range, grid: Grid, shown: Sequence[Line]) -> Iterator[Block]:
    stalls = sum((Counter(line.stalls) for line in grid.lines), Counter[str]())
    main = [f"{STALLS.get(reason, reason)} {_share(count, stalls.total())}" for reason, count in stalls.most_common(4)]
    evidence = each.evidence.get("source", {})
    facts = [f"Warps wait for: {', '.join(main)}."] * bool(main)
    facts.append(
        f"{cells.counted(stalls.total(), 'sample')} in {cells.counted(evidence.get('replays', 0), 'replay')}, "
        f"{evidence.get('dropped_samples', 0):,} dropped."
    )
    yield Text(" ".join([*facts, *_inlining(shown)]), quiet=True)


def _inlining(shown: Sequence[Line]) -> Iterator[str]:
    """A sentence for the lines that have the same callers."""
    places: dict[str, list[str]] = {}
    for line in (line for line in shown if line.inlined_at):
        places.setdefault(", ".join(map(os.path.basename, line.inlined_at[:3])), []).append(_place(line))
    for callers, inlined in places.items():
        yield f"{', '.join(inlined)} {'is' if len(inlined) == 1 else 'are'} inlined at {callers}."


def annotated(result: Result) -> Iterator[Block]:
    """Each file's kept lines in order, with the figures of those that ran."""
    points = contention_points(result)
    for each, grid in _featured(result, full=False):
        lines, total = {line.place: line for line in grid.lines}, grid.sample_count
        before = _times(points[-1].victims[0]) if points else {}
        for file, texts in grid.source.items():
            rows: list[Sequence[str]] = []
            for number, text in texts.items():
                if rows and number.isdecimal() and len(number) < 12 and rows[-1][0] != str(int(number) - 1):
                    rows.append(("...", *[""] * 6))
                figures = [""] * 5
                if line := lines.get(f"{file}:{number}"):
                    was = cells.number(before.get(line.place, 0), format_time) * bool(points)
                    now = cells.number(grid.time_of(line), format_time)
                    figures = [_share(line.samples, total), was, now, _main_stall(line.stalls), _waste(line)]
                rows.append((number, *figures, text.expandtabs(4)))
            yield Heading(f"{file}: {_title(each, grid)}")
            header = (
                "line",
                "samples",
                "alone",
                points[-1].word if points else "time",
                "waits for",
                "excess",
                "source",
            )
            yield _without_empty_columns(header, rows, "rrrrlll", code=True)


def _without_empty_columns(
    header: Sequence[str], rows: Sequence[Sequence[str]], align: str, *, code: bool = False
) -> Table:
    kept = [at for at in range(len(header)) if at == 0 or any(row[at] for row in rows)]
    titles, letters = [header[at] for at in kept], "".join(align[at] for at in kept)
    return Table(titles, [[row[at] for at in kept] for row in rows], letters, code=code, trails="source" in titles)


def _place(line: Line) -> str:
    if line.file:
        return f"{cells.clipped(os.path.basename(line.file), _PLACE_WIDTH)}:{line.line}"
    return cells.clipped(line.kernel or "", _PLACE_WIDTH) + line.place.removeprefix(line.kernel or "")


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.0%}" if whole else cells.MISSING


def _main_stall(stalls: Mapping[str, int]) -> str:
    reason = max(stalls, key=stalls.__getitem__, default="")
    return STALLS.get(reason, reason)


def _waste(line: Line) -> str:
    pairs = {"x sectors": (line.sectors, line.ideal_sectors), "-way": (line.wavefronts, line.ideal_wavefronts)}
    factors = {words: actual / ideal for words, (actual, ideal) in pairs.items() if actual and ideal}
    return ", ".join(f"{factor:.3g}{words}" for words, factor in factors.items() if factor >= _NOTABLE_WASTE)


def _text(line: Line) -> str:
    return " ".join((line.text or "").split())
