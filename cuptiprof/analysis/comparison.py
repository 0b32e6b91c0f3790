"""What changed between two results, beyond their noise."""

from __future__ import annotations

import math
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from cuptiprof.analysis.traffic import Traffic, values_of
from cuptiprof.errors import InputError, shown, some
from cuptiprof.formulas import counts_all_clients
from cuptiprof.result import Range, Result, Samples
from cuptiprof.units import SECTOR_BYTES

Verdict = Literal["same", "higher", "lower", "unsure"]
FEWEST_SAMPLES = 3  # that say anything about noise
_NEGLIGIBLE_SHARE, _NEGLIGIBLE_POINTS, _NEGLIGIBLE_NS = 0.01, 0.5, 500
_RESOLUTION = 3  # "same" needs samples that rule out a change of this many negligible ones
_RANK_DEVIATIONS = 2.8  # one time in 200 by chance
SPREAD_OUT = "the samples are too spread out to tell; raise --repeat"
_SETTINGS = ("program", "serial", "each", "per_kernel", "placement", "gap_ns", "persist_bytes", "stagger_ns")


@dataclass(frozen=True)
class Change:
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
    changes: Sequence[Change]
    warnings: Sequence[str]
    only_old: Sequence[Range]
    only_new: Sequence[Range]


def compare(old: Result, new: Result) -> Comparison:
    before, after = _by_key(old, "old"), _by_key(new, "new")
    pairs = [(Traffic(old, before[key]), Traffic(new, each)) for key, each in after.items() if key in before]
    warnings = list(_differences(old, new))
    for side, (having, lacking) in (("old", (0, 1)), ("new", (1, 0))):
        alone = {
            name: 0 for pair in pairs for name in pair[having].range.metrics if name not in pair[lacking].range.metrics
        }
        if alone:
            warnings.append(f"Only the {side} result has {_first(list(alone))}.")
    return Comparison(
        [change for pair in pairs for change in _changes(*pair)],
        warnings,
        [each for key, each in before.items() if key not in after],
        [each for key, each in after.items() if key not in before],
    )


def _by_key(result: Result, side: str) -> dict[object, Range]:
    found: dict[object, Range] = {}
    for each in result.ranges:
        if found.setdefault(each.key, each) is not each:
            raise InputError(
                f"The {side} result has the range {shown(each.name)} twice, so it cannot be paired. "
                "Give each its own `occurrence`."
            )
    return found


def _conditions(result: Result) -> dict[str, object]:
    return {
        "command": result.command,
        "chip": result.environment.get("chip"),
        "GPU": result.environment.get("gpu"),
        "cache policy": result.settings.get("cache"),
        "fetch granularity": result.settings.get("fetch_granularity"),
        "source of times": str(result.settings.get("timing")).partition(",")[0],
        **{f"setting {name}": result.settings.get(name) or "off" for name in _SETTINGS},
    }


def _differences(old: Result, new: Result) -> Iterator[str]:
    for (name, was), now in zip(_conditions(old).items(), _conditions(new).values(), strict=True):
        if was != now:
            yield f"The {name} differs: {was} against {now}."
    before, after = ({str(each.get("spec")): 0 for each in result.workloads} for result in (old, new))
    if before.keys() != after.keys():
        gone, come = [each for each in before if each not in after], [each for each in after if each not in before]
        yield f"The workloads differ: {_first(gone) or 'none'} against {_first(come) or 'none'}."
    for side, result in (("old", old), ("new", new)):
        if not result.complete:
            yield f"The {side} result is partial."
        if codes := sorted({each.code for each in result.findings if each.level == "warning"}):
            yield f"The {side} result has warnings of its own: {', '.join(codes)}."


def _first(names: Sequence[str]) -> str:
    return some(names, 3, "; ")  # a workload has commas of its own


def _changes(old: Traffic, new: Traffic) -> Iterator[Change]:
    before = {(grid, name): value for grid, name, value in values_of(old.range)}
    # `contend` gives its enemy as much work as that run's victim needs.
    enemy_varies = (
        new.contended and new.range.name in ("enemy", "together") and not new.result.settings.get("enemy_once")
    )
    for grid, name, value in values_of(new.range):
        repeats_its_range = grid and len(new.range.grids) == 1
        if (earlier := before.get((grid, name))) is None or repeats_its_range:
            continue
        if enemy_varies and grid != "victim" and value.unit != "percent":
            reason = "it follows the enemy's work, which each run sizes to its victim"
            yield Change(new.range, grid, name, value.unit, earlier, value, "unsure", reason, comparable=False)
        else:
            least = max(_noise_floor(side, name, value.unit) for side in (old, new))
            yield Change(new.range, grid, name, value.unit, earlier, value, *judge(earlier, value, least), floor=least)


def _noise_floor(traffic: Traffic, name: str, unit: str) -> float:
    if unit in ("percent", "nanosecond"):
        return _NEGLIGIBLE_POINTS if unit == "percent" else _NEGLIGIBLE_NS
    if name.startswith("dram") and unit in ("byte", "sector"):
        return (traffic.floor("dram__bytes_read.sum") or 0) / (SECTOR_BYTES if unit == "sector" else 1)
    all_clients = counts_all_clients(name) and unit in ("sector", "request")
    return (traffic.floor() or 0) if all_clients else 0


def judge(old: Samples, new: Samples, least: float = 0) -> tuple[Verdict, str | None]:
    if old.median is None or new.median is None:
        return "unsure", "a value is missing"
    change, negligible = new.median - old.median, max(_NEGLIGIBLE_SHARE * abs(old.median), least)
    (old_low, old_high), (new_low, new_high) = _median_bounds(old.values), _median_bounds(new.values)
    low, high = new_low - old_high, new_high - old_low
    if abs(change) <= negligible and max(-low, high) <= _RESOLUTION * negligible:
        return "same", None
    if min(len(old.values), len(new.values)) < FEWEST_SAMPLES:
        return "unsure", f"fewer than {FEWEST_SAMPLES} samples cannot show the noise; raise --repeat"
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
    return new_low > old_high or new_high < old_low or abs(above - pairs / 2) > _RANK_DEVIATIONS * deviation


def _median_bounds(values: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median that assumes no distribution: of ten samples, the second to the ninth."""
    ordered, count = sorted(values), len(values)
    dropped = max(math.floor((count + 1 - statistics.NormalDist().inv_cdf(0.975) * math.sqrt(count)) / 2) - 1, 0)
    return ordered[dropped], ordered[-1 - dropped]
