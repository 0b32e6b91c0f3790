"""Edits to the measuring code that would each give wrong numbers, and so must each fail a test."""

from typing import NamedTuple


class Edit(NamedTuple):
    """`old` stands once in `file`, which is under cuptiprof/."""

    what: str
    file: str
    old: str
    new: str


EDITS = [
    Edit("the enemy is never tagged", "measure/duel.py", 'tagged=scene == "tag"', "tagged=False"),
    Edit("contend warms the enemy", "measure/duel.py", "self._run_plainly(VICTIM)", "self._run_plainly(ENEMY)"),
    Edit("the split is read from the untagged run", "measure/match.py", "runs, ranges[3],", "runs, ranges[2],"),
    Edit("written buffers are never restored", "workloads/buffers.py", "if not self._originals:", "if True:"),
    Edit("metric names are paired in reverse", "measure/recorder.py", "zip(names, row,", "zip(names[::-1], row,"),
    Edit("ranges get their counts in reverse", "measure/replay.py", "recorder.counts(),", "recorder.counts()[::-1],"),
    Edit(
        "application replay's runs stay in repeat order",
        "measure/script.py",
        "[run for first in range(passes) for run in each.runs[first::passes]]",
        "each.runs",
    ),
    Edit("ranges get their times in reverse", "measure/replay.py", "recorder.runs(),", "recorder.runs()[::-1],"),
    Edit("a child range is cold too", "measure/replay.py", "fresh and not outer", "fresh"),
    Edit("--each empties L2 before every workload", "measure/ranges.py", "fresh=index == 0", "fresh=True"),
    Edit(
        "the flush does not wait for earlier work",
        "measure/cache.py",
        "self._gpu.queue_behind_all(self._stream.handle)",
        "pass",
    ),
    Edit(
        "the flush reads half of L2", "measure/cache.py", "_L2_SIZES * gpu.device.l2_bytes", "gpu.device.l2_bytes // 2"
    ),
    Edit("an uncounted parent does not wait for the flush", "measure/replay.py", "if not counted:", "if False:"),
    Edit(
        "a buffer is restored the wrong way round",
        "workloads/buffers.py",
        "self[spec].copy_from(original, self._stream)",
        "original.copy_from(self[spec], self._stream)",
    ),
    Edit(
        "a launch's replays are left in memory", "measure/per_kernel.py", "leave_no_trace=True", "leave_no_trace=False"
    ),
    Edit("the launch count takes one too many", "measure/per_kernel.py", "place > 0", "place >= 0"),
    Edit(
        "the idle grid's counts are taken for the work's",
        "measure/recorder.py",
        "rows[: self._noise_samples], rows[self._noise_samples :]",
        "rows[len(rows) - self._noise_samples :], rows[: len(rows) - self._noise_samples]",
    ),
    Edit("the noise floor is the largest sample", "measure/recorder.py", "statistics.median(", "max("),
    Edit("ranges are read in the image's order", "cupti/ranges.py", "metrics, order)", "metrics, range(found))"),
    Edit("every batch takes the same pass", "cupti/collection.py", "(self._run + self._batch) %", "self._batch %"),
    Edit(
        "a parent leaves out its last piece",
        "measure/once.py",
        "pieces.start : pieces.stop",
        "pieces.start : max(pieces.stop - 1, pieces.start + 1)",
    ),
    Edit(
        "a parent has only its first piece's kernels",
        "measure/once.py",
        "for piece in pieces for record",
        "for piece in pieces[:1] for record",
    ),
    Edit(
        "a rate over pieces is turned over",
        "measure/once.py",
        "total[hits] / total[lookups]",
        "total[lookups] / total[hits]",
    ),
    Edit(
        "records are not put in launch order",
        "cupti/activity.py",
        "sorted(records, key=lambda each: each[:2])",
        "records",
    ),
    Edit(
        "busy time includes gaps",
        "measure/assemble.py",
        "busy_time(spans) if spans",
        "max(e for _, e in spans) - min(s for s, _ in spans) if spans",
    ),
    Edit("overlap is the best replay's", "measure/assemble.py", "overlap=min(", "overlap=max("),
    Edit(
        "concurrent streams are not held",
        "measure/stage.py",
        "self._held = len(specs) > 1",
        "self._held = len(specs) > 99",
    ),
    Edit(
        "the victim does not wait for the enemy", "measure/duel.py", "stream.wait_for(gate.address(Flag.READY))", "pass"
    ),
    Edit(
        "the gap is left out",
        "measure/duel.py",
        "pause(self._gap + self.enemy.head_start)",
        "pause(self.enemy.head_start)",
    ),
    Edit("the enemy's work has no margin", "measure/duel.py", "_MARGIN = 1.3", "_MARGIN = 0.5"),
    Edit("the window is left on the enemy's stream", "measure/duel.py", "stream.set_window(0, 0)", "pass"),
    Edit("overtime counts as steady", "measure/duel.py", "max(work[scene][first::even]) <= amount", "True"),
    Edit(
        "the spare replay is kept in place of the first",
        "measure/duel.py",
        "measured.counts[:repeat]",
        "measured.counts[-repeat:]",
    ),
    Edit("--after never runs the enemy", "measure/duel.py", 'self._enemy_runs if scene == "after" else 0', "0"),
    Edit(
        "--after runs the enemy once whatever the gap",
        "measure/duel.py",
        "max(math.ceil(self._gap * 1e9 / enemy_ns), 1)",
        "1",
    ),
    Edit("later scenarios are not restored", "measure/duel.py", "replay.prepare()", "pass"),
    Edit("the result is the untagged run", "measure/match.py", "3 if _TAGGED_SCENES.get(split.method) else 2", "2"),
    Edit(
        "victim and enemy get each other's share",
        "measure/match.py",
        "[split.victim, split.enemy]",
        "[split.enemy, split.victim]",
    ),
    Edit(
        "the user's totals go to the wrong scenario",
        "measure/match.py",
        "zip(ranges, extras,",
        "zip(ranges, extras[::-1],",
    ),
    Edit("far hits count as DRAM reads", "analysis/attribution.py", "fetched = _each(_minus, fetched, far)", "pass"),
    Edit(
        "the two sides swap SMs",
        "measure/placement.py",
        "[spec.sms for spec in specs]",
        "[spec.sms for spec in specs][::-1]",
    ),
    Edit(
        "a timeline's samples are not moved to its origin",
        "measure/timeline.py",
        "each.start - origin for",
        "each.start for",
    ),
    Edit("every workload has the same stagger", "measure/timeline.py", "pause(index * delay)", "pause(delay)"),
    Edit(
        "the fetch granularity is reported and not set",
        "measure/session.py",
        "self.scope.enter_context(self.gpu.limited(FETCH_GRANULARITY, wanted))",
        "wanted",
    ),
    Edit(
        "a later run's repeat comes first",
        "measure/script.py",
        "now.runs[:0], now.counts[:0] =",
        "now.runs[:0], now.counts[99:] =",
    ),
]
