"""What changed between two results, beyond their noise."""

from __future__ import annotations

import math
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cuptiprof.analysis.contention import ENEMY, TOGETHER, VICTIM
from cuptiprof.analysis.findings import TUNING
from cuptiprof.analysis.kernel_summary import has_owners, is_sampled, require_by_kernel, require_owners
from cuptiprof.analysis.means import FEWEST_SAMPLES, Mean
from cuptiprof.analysis.pairing import Pair, best_view, pairs_by
from cuptiprof.analysis.range_view import BUSY, LATENCY, SPAN, RangeView, distinct_values_of, values_of
from cuptiprof.analysis.sum_by_kernel import LAUNCHES, STEP, Summer, has_steps
from cuptiprof.errors import InputError, shown, some
from cuptiprof.formulas import counts_all_clients
from cuptiprof.result import Grid, Range, RangeSettings, Result, Samples, Value
from cuptiprof.result.omissions import THINNED
from cuptiprof.result.settings import OF_OWNERS
from cuptiprof.units import SECTOR_BYTES

Verdict = Literal["same", "higher", "lower", "unsure"]
View = Literal["kernel", "op", "module", "line"]
_Named = tuple[str | None, str, Value]  # a grid, a metric and its value
VIEWS = ("kernel", *OF_OWNERS)
_NEGLIGIBLE_SHARE, _NEGLIGIBLE_POINTS, _NEGLIGIBLE_NS = 0.01, 0.5, 500
_RESOLUTION = 3  # "same" needs samples that rule out a change of this many negligible ones
_RANK_DEVIATIONS = 2.8  # one time in 200 by chance
_DRIFT = 0.01  # of a step's time: allowed for what differs between two runs, which no step of either shows
_MOST_BY_CHANCE = 0.03
_CLEAR_GAP = 0.5  # of the distance between the medians
_CLEAR_WAIT, _STOPWATCH_NS = 1.1, 5000
_SPREAD_OUT = "the samples are too spread out to tell; raise --repeat"
_TOO_FEW = f"fewer than {FEWEST_SAMPLES} samples cannot show the noise; raise --repeat"
_STEPS_VARY = "the steps vary too much to tell; run more of them"
_UNCERTAIN = "sampled bytes are too uncertain to tell; --set dram counts them"
_FEW_STEPS = f"fewer than {FEWEST_SAMPLES} steady steps cannot show the noise; run the work in a longer loop"
_ONE_RUN = "a timeline is one run, which cannot show the noise"


@dataclass(frozen=True)
class Change:
    """One value of one range, in both results."""

    range: Range  # the new one
    grid: str | None
    metric: str
    unit: str
    old: Samples
    new: Samples
    verdict: Verdict
    reason: str | None = None  # for "unsure"
    comparable: bool = True
    floor: float = 0  # a change that is no news, however small the value
    by: str | None = None  # where launches were summed: "step", or the view that it is a row of
    needs_name: bool = False  # a limit with no name is not on it, but on the step alone

    @property
    def difference(self) -> float | None:
        old, new = self.old.median, self.new.median
        return None if old is None or new is None else new - old

    @property
    def percent(self) -> float | None:
        """Of the old median. Infinite for a change from zero."""
        if not (difference := self.difference):
            return difference
        return 100 * difference / abs(self.old.median) if self.old.median else math.copysign(math.inf, difference)


@dataclass(frozen=True)
class Comparison:
    """Every value that two results both have, and why they may not be comparable."""

    changes: Sequence[Change]
    warnings: Sequence[str]
    only_old: Sequence[Range]
    only_new: Sequence[Range]
    by: str | None = None  # the view that was asked for, or else that in which two sampled results pair up best

    @property
    def step(self) -> dict[str, Change]:
        """The changes of the whole step, by metric. If there are any, all other values are of one step too."""
        return {each.metric: each for each in self.changes if each.by == STEP}


def compare(old: Result, new: Result, *, by: View | None = None) -> Comparison:
    """What changed from one result to another. Ranges are paired by path, occurrence, sweep point and rank.

    `by` sums the launches of each kernel, op, module or line, and pairs the sums. Without it, two sampled results are
    compared in every view that both can give. If both have a loop, their step comes first.
    """
    if by is not None and by not in VIEWS:
        raise InputError(
            f"Results cannot be compared by {shown(by)}. Give by='kernel', 'op', 'module' or 'line', or leave it out."
        )
    for side, result in {"old": old, "new": new}.items():
        if not isinstance(result, Result):
            raise InputError(
                f"The {side} result is {shown(result)}, not a Result. Open a file with cuptiprof.load(path)."
            )
    return _of_sums(old, new, by) if by or (is_sampled(old) and is_sampled(new)) else _of_ranges(old, new)


def _of_sums(old: Result, new: Result, by: str | None) -> Comparison:
    per_step = has_steps(old) and has_steps(new)
    before, after = _summer(old, "old", by, per_step=per_step), _summer(new, "new", by, per_step=per_step)
    wanted = [by] if by else VIEWS if has_owners(old) and has_owners(new) else ["kernel"]
    views = {view: pairs_by(view, before.parts, after.parts) for view in wanted}
    found = {STEP: _of_ranges(before.step(), after.step())} if per_step else {}
    found |= {view: _of_ranges(*_rows(view, pairs, before, after)) for view, pairs in views.items()}
    return Comparison(
        changes=[
            replace(change, by=view, needs_name=per_step and not by and view != STEP)
            for view, each in found.items()
            for change in each.changes
        ],
        warnings=list(dict.fromkeys(warning for each in found.values() for warning in each.warnings)),
        only_old=[alone for each in found.values() for alone in each.only_old],
        only_new=[alone for each in found.values() for alone in each.only_new],
        by=by or best_view(views),
    )


def _summer(result: Result, side: str, by: str | None, *, per_step: bool) -> Summer:
    require_by_kernel(result, f"The {side} result", otherwise="compare without --by")
    if by in OF_OWNERS:
        require_owners(result, by, f"The {side} result")
    if not per_step and any(each.code == THINNED for each in result.omissions):
        raise InputError(
            f"The {side} result has only parts of a long run, and the two have no steps to compare instead. "
            "Measure shorter runs, or use --set time."
        )
    return Summer(result, per_step=per_step)


def _rows(by: str, pairs: Mapping[str, Pair], before: Summer, after: Summer) -> tuple[Result, Result]:
    """An owner that one result lacks did no work there. A kernel may only have another name, so it stays unpaired."""
    aliases = {name: pair.aliases for name, pair in pairs.items()}
    old = {name: pair.old for name, pair in pairs.items() if pair.old or by != "kernel"}
    new = {name: pair.new for name, pair in pairs.items() if pair.new or by != "kernel"}
    return before.rows(old, aliases), after.rows(new, aliases)


def _of_ranges(old: Result, new: Result) -> Comparison:
    before, after = _by_key(old, "old"), _by_key(new, "new")
    pairs = [(before[key], each) for key, each in after.items() if key in before]
    warnings = [
        *_other_conditions(old, new, pairs),
        *_other_workloads(old, new),
        *_own_doubts("old", old),
        *_own_doubts("new", new),
        *_unpaired_metrics("old", pairs),
        *_unpaired_metrics("new", [(now, was) for was, now in pairs]),
    ]
    return Comparison(
        changes=[change for was, now in pairs for change in _changes(RangeView(old, was), RangeView(new, now))],
        warnings=warnings,
        only_old=[each for key, each in before.items() if key not in after],
        only_new=[each for key, each in after.items() if key not in before],
    )


def _by_key(result: Result, side: str) -> dict[object, Range]:
    found: dict[object, Range] = {}
    for key, each in result.keyed():
        if found.setdefault(key, each) is not each:
            raise InputError(
                f"The {side} result has the range {shown(each.name)} twice, so it cannot be paired. "
                "Give each its own `occurrence`."
            )
    return found


def _conditions(result: Result, settings: RangeSettings) -> dict[str, object]:
    return {
        "command": result.command,
        "chip": result.environment.get("chip"),
        "GPU": result.environment.get("gpu"),
        **settings.conditions(),
    }


def _other_conditions(old: Result, new: Result, pairs: Sequence[tuple[Range, Range]]) -> list[str]:
    # The ranges of one measurement share one object, so there are few distinct pairs.
    distinct = {(id(was.settings), id(now.settings)): (was.settings, now.settings) for was, now in pairs}
    whole = (old.shared_settings, new.shared_settings)
    # Release 0.1.0 did not save which of its ranges had which of its mixed settings.
    unknown = any(settings.cache == "mixed" for pair in distinct.values() for settings in pair)
    warnings = []
    for old_settings, new_settings in [whole] if unknown or not distinct else distinct.values():
        was, now = _conditions(old, old_settings), _conditions(new, new_settings)
        if not (was["chip"] and now["chip"]):  # times alone are taken without asking for it
            del was["chip"]
        warnings += [f"The {name} differs: {was[name]} against {now[name]}." for name in was if was[name] != now[name]]
    return list(dict.fromkeys(warnings))


def _other_workloads(old: Result, new: Result) -> Iterator[str]:
    before, after = (dict.fromkeys(str(each.get("spec")) for each in result.workloads) for result in (old, new))
    if before.keys() == after.keys():  # they may still have changed names, or places
        before, after = _named_workloads(old), _named_workloads(new)
    gone = [each for each in before if each not in after]
    come = [each for each in after if each not in before]
    if gone or come:
        yield f"The workloads differ: {_first(gone) or 'none'} against {_first(come) or 'none'}."
    elif list(before) != list(after):
        yield f"The workloads ran in another order: {_first(list(before))} against {_first(list(after))}."


def _named_workloads(result: Result) -> dict[str, None]:
    return dict.fromkeys(f"{each.get('name')} as {each.get('spec')}" for each in result.workloads)


def _own_doubts(side: str, result: Result) -> Iterator[str]:
    if not result.complete:
        yield f"The {side} result is partial."
    if codes := sorted({each.code for each in result.findings if each.level == "warning"} - TUNING.keys()):
        yield f"The {side} result has warnings of its own: {', '.join(codes)}."


def _unpaired_metrics(side: str, pairs: Sequence[tuple[Range, Range]]) -> Iterator[str]:
    """Those that the first of a pair has, and the second lacks."""
    alone = dict.fromkeys(name for own, other in pairs for name in own.metrics if name not in other.metrics)
    if alone:
        yield f"Only the {side} result has {_first(list(alone))}."


def _first(names: Sequence[str]) -> str:
    return some(names, 3, "; ")  # a workload has commas of its own


def _changes(old: RangeView, new: RangeView) -> Iterator[Change]:
    before = {(grid, name): value for grid, name, value in _with_margins(old.range, values_of(old.range))}
    # `contend` gives its enemy as much work as that run's victim needs.
    enemy_varies = new.contended and new.range.name in (ENEMY, TOGETHER) and not new.settings.enemy_once
    too_few = _ONE_RUN if new.result.command == "timeline" else _FEW_STEPS if new.settings.is_sampled else _TOO_FEW
    for grid, name, value in _with_margins(new.range, distinct_values_of(new.range)):
        earlier = before.get((grid, name))
        if earlier is None and grid and name == LATENCY and (grid, BUSY) in before and _waited(new.range.grid(grid)):
            reason = "the old result does not have the wait for SMs; measure it again"
            yield Change(new.range, grid, name, value.unit, Value((), value.unit), value, "unsure", reason)
        elif earlier is None:
            continue
        elif enemy_varies and grid != VICTIM and value.unit != "percent":
            reason = "it follows the enemy's work, which each run sizes to its victim"
            yield Change(new.range, grid, name, value.unit, earlier, value, "unsure", reason, comparable=False)
        else:
            least = max(_noise_floor(side, name, value.unit) for side in (old, new))
            verdict, why = judge(earlier, value, least, too_few=too_few)
            yield Change(new.range, grid, name, value.unit, earlier, value, verdict, why, floor=least)


def _with_margins(each: Range, values: Iterator[_Named]) -> Iterator[_Named]:
    """Puts back the time of a sum, of which those values have only the samples."""
    for grid, name, value in values:
        yield grid, name, each.span_ns if name == SPAN and isinstance(each.span_ns, Mean) else value


def unpaired(each: Range) -> Iterator[Change]:
    """The values of a range that only the new result has."""
    for grid, name, value in distinct_values_of(each):
        yield Change(each, grid, name, value.unit, Value((), value.unit), value, "unsure")


def _waited(grid: Grid) -> bool:
    """Whether its time is clearly more than that from its first kernel, which is all that release 0.1.0 saved."""
    whole, from_first = grid.latency_ns.median, replace(grid, latency_ns=Samples()).time_ns.median
    return bool(whole and from_first and whole > _CLEAR_WAIT * from_first + _STOPWATCH_NS)


def _noise_floor(view: RangeView, name: str, unit: str) -> float:
    if unit in ("percent", "nanosecond"):
        return _NEGLIGIBLE_POINTS if unit == "percent" else _NEGLIGIBLE_NS
    launches = view[LAUNCHES] or 1  # each one in a sum brings its own noise
    if name.startswith("dram") and unit in ("byte", "sector"):
        return launches * (view.floor("dram__bytes_read.sum") or 0) / (SECTOR_BYTES if unit == "sector" else 1)
    all_clients = counts_all_clients(name) and unit in ("sector", "request")
    return launches * (view.floor() or 0) if all_clients else 0


def judge(old: Samples, new: Samples, least: float = 0, *, too_few: str = _TOO_FEW) -> tuple[Verdict, str | None]:
    if old.median is None or new.median is None:
        return "unsure", "a value is missing"
    change, negligible = new.median - old.median, max(_NEGLIGIBLE_SHARE * abs(old.median), least)
    low, high = _bounds_of_change(old, new)
    if abs(change) <= negligible and max(-low, high) <= _RESOLUTION * negligible:
        return "same", None
    if not shows_noise(old, new):
        return "unsure", too_few
    if abs(change) > negligible and shifted(old, new):
        return "higher" if change > 0 else "lower", None
    return "unsure", why_not_shifted(old, new)


def shows_noise(*sides: Samples) -> bool:
    return all(isinstance(each, Mean) or len(each.values) >= FEWEST_SAMPLES for each in sides)


def why_not_shifted(*sides: Samples) -> str:
    if not (uncertain := [each for each in sides if isinstance(each, Mean) and each.margin]):
        return _SPREAD_OUT
    return _UNCERTAIN if uncertain[0].kind == "estimate" else _STEPS_VARY


def shifted(old: Samples, new: Samples) -> bool:
    """Whether the change's interval leaves 0 out, or a rank test tells the samples apart."""
    low, high = _bounds_of_change(old, new)
    gap = max(low, -high)
    if isinstance(old, Mean) and isinstance(new, Mean):
        drift = _DRIFT * (old.median or 0) if old.unit == "nanosecond" else 0
        direction = math.copysign(1, low + high)
        rise = _rise_in_rank([each + direction * drift for each in old.usual], new.usual)
        return gap > drift or direction * rise > _RANK_DEVIATIONS
    before, after = old.values, new.values
    # Three samples lie wholly above three others one time in ten by chance. So few must also leave a clear gap.
    by_chance = 2 / math.comb(len(before) + len(after), len(after)) if len(before) + len(after) < 20 else 0
    shift = abs(statistics.median(after) - statistics.median(before))
    least_gap = _CLEAR_GAP * shift if by_chance > _MOST_BY_CHANCE else 0
    return gap > least_gap or abs(_rise_in_rank(before, after)) > _RANK_DEVIATIONS


def _rise_in_rank(old: Sequence[float], new: Sequence[float]) -> float:
    """Returns how many standard deviations Mann and Whitney's U lies above what chance gives."""
    before, pairs = sorted(old), len(old) * len(new)
    above = sum(bisect_left(before, each) + bisect_right(before, each) for each in new) / 2
    return (above - pairs / 2) / math.sqrt(pairs * (len(old) + len(new) + 1) / 12) if pairs else 0


def _bounds_of_change(old: Samples, new: Samples) -> tuple[float, float]:
    if isinstance(old, Mean) and isinstance(new, Mean):
        change, margin = new.values[0] - old.values[0], math.hypot(old.margin, new.margin)
        return change - margin, change + margin
    (old_low, old_high), (new_low, new_high) = _bounds(old), _bounds(new)
    return new_low - old_high, new_high - old_low


def _bounds(samples: Samples) -> tuple[float, float]:
    """A 95% interval. That of a median assumes no distribution: of ten samples, the second to the ninth."""
    ordered, count = sorted(samples.values), len(samples.values)
    if isinstance(samples, Mean):
        return ordered[0] - samples.margin, ordered[0] + samples.margin
    dropped = max(math.floor((count + 1 - statistics.NormalDist().inv_cdf(0.975) * math.sqrt(count)) / 2) - 1, 0)
    return ordered[dropped], ordered[-1 - dropped]
