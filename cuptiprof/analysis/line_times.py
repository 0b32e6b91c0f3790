"""The time of each of a victim's lines beside an enemy."""

from __future__ import annotations

from dataclasses import replace

from cuptiprof.result import Grid


def timed_against(contended: Grid, alone: Grid, replay_ratio: float) -> Grid:
    """`replay_ratio` is the replays that were sampled alone over those contended, at one period.

    A contended time varies, and the replay that was sampled is not among those that were timed. Shares of the busy
    time would spread the difference over all lines. So a sample is worth what it is alone, and the lines that gained
    samples take the difference. If that is more than they gained, samples say little of it, and shares are kept.
    """
    busy, busy_alone = contended.duration_ns.median, alone.duration_ns.median
    if not (busy and busy_alone and alone.sample_count and contended.sample_count):
        return contended
    before = {line.place: alone.time_of(line) or 0 for line in alone.lines}
    sample_ns = replay_ratio * busy_alone / alone.sample_count
    sampled = [line.samples * sample_ns for line in contended.lines]
    gains = [max(time - before.get(line.place, 0), 0) for line, time in zip(contended.lines, sampled, strict=True)]
    difference, gained = busy - sum(sampled), sum(gains)
    if abs(difference) >= gained:
        return contended
    times = (time + difference * gain / gained for time, gain in zip(sampled, gains, strict=True))
    lines = (replace(line, time_ns=time) for line, time in zip(contended.lines, times, strict=True))
    return replace(contended, lines=tuple(lines))
