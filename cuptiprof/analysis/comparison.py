"""What changed between two results, beyond their noise."""

from __future__ import annotations

import math
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from cuptiprof.analysis.contention import ENEMY, TOGETHER, VICTIM
from cuptiprof.analysis.findings import TUNING
from cuptiprof.analysis.kernel_summary import is_sampled, require_by_kernel
from cuptiprof.analysis.range_view import BUSY, LATENCY, RangeView, distinct_values_of, values_of
from cuptiprof.analysis.sum_by_kernel import LAUNCHES, steps_of, summed_by_kernel
from cuptiprof.errors import InputError, shown, some
from cuptiprof.formulas import counts_all_clients
from cuptiprof.result import Grid, Range, RangeSettings, Result, Samples, Value
from cuptiprof.result.omissions import THINNED
from cuptiprof.units import SECTOR_BYTES

Verdict = Literal["same", "higher", "lower", "unsure"]
FEWEST_SAMPLES = 3  # that say anything about noise
_NEGLIGIBLE_SHARE, _NEGLIGIBLE_POINTS, _NEGLIGIBLE_NS = 0.01, 0.5, 500
_RESOLUTION = 3  # "same" needs samples that rule out a change of this many negligible ones
_RANK_DEVIATIONS = 2.8  # one time in 200 by chance
_MOST_BY_CHANCE = 0.03
_CLEAR_GAP = 0.5  # of the distance between the medians
_CLEAR_WAIT, _STOPWATCH_NS = 1.1, 5000
SPREAD_OUT = "the samples are too spread out to tell; raise --repeat"
_TOO_FEW = f"fewer than {FEWEST_SAMPLES} samples cannot show the noise; raise --repeat"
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
    per_step: bool = False  # the values are means over each result's steady steps


def compare(old: Result, new: Result, *, by: Literal["kernel"] | None = None) -> Comparison:
    """What changed from one result to another. Ranges are paired by path, occurrence, sweep point and rank.

    With `by="kernel"`, all the launches of one name are summed, and paired by that name. So it always is for two
    sampled results, which are compared by one steady step if both have a loop.
    """
    if by not in (None, "kernel"):
        raise InputError(f"Results cannot be compared by {shown(by)}. Give by='kernel', or leave it out.")
    for side, result in {"old": old, "new": new}.items():
        if not isinstance(result, Result):
            raise InputError(
                f"The {side} result is {shown(result)}, not a Result. Open a file with cuptiprof.load(path)."
            )
    per_step = bool(steps_of(old) and steps_of(new))
    if by or are_sampled(old, new):
        old, new = _by_kernel(old, "old", per_step=per_step), _by_kernel(new, "new", per_step=per_step)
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
        per_step=per_step,
    )


def are_sampled(*results: Result) -> bool:
    return all(map(is_sampled, results))


def _by_kernel(result: Result, side: str, *, per_step: bool) -> Result:
    require_by_kernel(result, f"The {side} result", otherwise="compare without --by")
    if not per_step and any(each.code == THINNED for each in result.omissions):
        raise InputError(
            f"The {side} result has only parts of a long run, and the two have no steps to compare instead. "
            "Measure shorter runs, or use --set time."
        )
    return summed_by_kernel(result, per_step=per_step)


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
    before = {(grid, name): value for grid, name, value in values_of(old.range)}
    # `contend` gives its enemy as much work as that run's victim needs.
    enemy_varies = new.contended and new.range.name in (ENEMY, TOGETHER) and not new.settings.enemy_once
    too_few = _ONE_RUN if new.result.command == "timeline" else _TOO_FEW
    for grid, name, value in distinct_values_of(new.range):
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
    (old_low, old_high), (new_low, new_high) = _median_bounds(old.values), _median_bounds(new.values)
    low, high = new_low - old_high, new_high - old_low
    if abs(change) <= negligible and max(-low, high) <= _RESOLUTION * negligible:
        return "same", None
    if min(len(old.values), len(new.values)) < FEWEST_SAMPLES:
        return "unsure", too_few
    if abs(change) > negligible and shifted(old, new):
        return "higher" if change > 0 else "lower", None
    return "unsure", SPREAD_OUT


def shifted(old: Samples, new: Samples) -> bool:
    """Whether the medians' intervals lie apart, or a rank test tells the samples apart."""
    before, after = sorted(old.values), new.values
    (old_low, old_high), (new_low, new_high) = _median_bounds(before), _median_bounds(after)
    above = sum(bisect_left(before, each) + bisect_right(before, each) for each in after) / 2  # Mann and Whitney's U
    pairs = len(before) * len(after)
    deviation = math.sqrt(pairs * (len(before) + len(after) + 1) / 12)
    gap = max(new_low - old_high, old_low - new_high)
    # Three samples lie wholly above three others one time in ten by chance. So few must also leave a clear gap.
    by_chance = 2 / math.comb(len(before) + len(after), len(after)) if len(before) + len(after) < 20 else 0
    shift = abs(statistics.median(after) - statistics.median(before))
    least_gap = _CLEAR_GAP * shift if by_chance > _MOST_BY_CHANCE else 0
    return gap > least_gap or abs(above - pairs / 2) > _RANK_DEVIATIONS * deviation


def _median_bounds(values: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median that assumes no distribution: of ten samples, the second to the ninth."""
    ordered, count = sorted(values), len(values)
    dropped = max(math.floor((count + 1 - statistics.NormalDist().inv_cdf(0.975) * math.sqrt(count)) / 2) - 1, 0)
    return ordered[dropped], ordered[-1 - dropped]
