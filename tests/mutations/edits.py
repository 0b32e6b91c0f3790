"""Edits to the measuring code that would each give wrong numbers, and so must each fail a test."""

from typing import NamedTuple


class Edit(NamedTuple):
    """`old` stands once in `file`, which is under cuptiprof/."""

    what: str
    file: str
    old: str
    new: str


EDITS = [
    Edit("the enemy is never tagged", "modes/contention/runner.py", 'tagged=scenario.tag == "tag"', "tagged=False"),
    Edit(
        "contend warms the enemy", "modes/contention/runner.py", "self._run_plainly(VICTIM)", "self._run_plainly(ENEMY)"
    ),
    Edit(
        "the split is read from the untagged run",
        "modes/contention/point.py",
        "runs, ranges[scenario],",
        "runs, ranges[UNTAGGED],",
    ),
    Edit("written buffers are never restored", "workloads/buffers.py", "if not self.restores:", "if True:"),
    Edit("metric names are paired in reverse", "engine/collector.py", "zip(names, row,", "zip(names[::-1], row,"),
    Edit("ranges get their counts in reverse", "engine/loop.py", "collector.read(),", "collector.read()[::-1],"),
    Edit(
        "application replay's runs stay in repeat order",
        "modes/attach/run.py",
        "[run for first in range(passes) for run in each.runs[first::passes]]",
        "each.runs",
    ),
    Edit("ranges get their times in reverse", "engine/loop.py", "collector.end_pass(),", "collector.end_pass()[::-1],"),
    Edit("a child range is cold too", "engine/loop.py", "fresh and depth == 1", "fresh"),
    Edit("--each empties L2 before every workload", "modes/ranges.py", "fresh=position == 0", "fresh=True"),
    Edit(
        "the flush does not wait for earlier work",
        "engine/flusher.py",
        "self._gpu.queue_behind_all(self._stream.handle)",
        "pass",
    ),
    Edit(
        "the flush reads half of L2", "engine/flusher.py", "_L2_SIZES * gpu.device.l2_bytes", "gpu.device.l2_bytes // 2"
    ),
    Edit(
        "an uncounted parent does not wait for the flush", "engine/loop.py", "if counted else self._empty_and_wait", ""
    ),
    Edit(
        "a buffer is restored the wrong way round",
        "workloads/buffers.py",
        "original.copy_to(address, self._stream)\n        self",
        "original.copy_from(address, self._stream)\n        self",
    ),
    Edit("a launch's replays are left in memory", "engine/restorer.py", "in (Undo.ALL, Undo.LAUNCH)", "is Undo.ALL"),
    Edit("the launch count takes one too many", "modes/per_kernel.py", "0 < place", "0 <= place"),
    Edit(
        "the idle grid's counts are taken for the work's",
        "engine/collector.py",
        "rows[self._idle_ranges :]",
        "rows[: len(rows) - self._idle_ranges]",
    ),
    Edit("the noise floor is the largest sample", "engine/collector.py", "statistics.median(", "max("),
    Edit("ranges are read in the image's order", "cupti/ranges.py", "metrics, order)", "metrics, range(found))"),
    Edit("every batch takes the same pass", "cupti/collection.py", "(self._run + self._batch) %", "self._batch %"),
    Edit(
        "a parent leaves out its last piece",
        "engine/nesting.py",
        "each.first : each.end]",
        "each.first : max(each.end - 1, each.first + 1)]",
    ),
    Edit(
        "a parent has only its first piece's kernels",
        "engine/nesting.py",
        "in pieces for record",
        "in pieces[:1] for record",
    ),
    Edit(
        "a rate over pieces is turned over",
        "engine/nesting.py",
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
        "busy time includes gaps", "engine/assemble.py", "busy_time(_spans(records))", "busy_time([_extent(records)])"
    ),
    Edit("overlap is the best replay's", "engine/assemble.py", "overlap=min(", "overlap=max("),
    Edit("concurrent streams are not held", "engine/launcher.py", "len(specs) > 1", "False"),
    Edit(
        "the victim does not wait for the enemy",
        "modes/contention/runner.py",
        "victim.stream.wait_for(gate.address(Flag.READY))",
        "pass",
    ),
    Edit(
        "the gap is left out", "modes/contention/runner.py", "pause(gap + enemy.head_start)", "pause(enemy.head_start)"
    ),
    Edit("the enemy's work has no margin", "modes/contention/runner.py", "_MARGIN = 1.3", "_MARGIN = 0.5"),
    Edit("the window is left on the enemy's stream", "modes/contention/runner.py", "stream.set_window(0, 0)", "pass"),
    Edit(
        "overtime counts as steady", "modes/contention/runner.py", "max(work[first::replays_a_pass]) <= amount", "True"
    ),
    Edit(
        "the spare replay is kept in place of the first",
        "modes/contention/runner.py",
        "counts[:repeat]",
        "counts[-repeat:]",
    ),
    Edit("--after never runs the enemy", "modes/contention/scenarios.py", "enemy_first=True", "enemy_first=False"),
    Edit(
        "--after runs the enemy once whatever the gap",
        "modes/contention/runner.py",
        "range(self._launches_in_gap if",
        "range(1 if",
    ),
    Edit("later scenarios are not restored", "modes/contention/runner.py", "loop.prepare()", "pass"),
    Edit(
        "the result is the untagged run",
        "modes/contention/point.py",
        "SPLIT_FROM[method] if method else UNTAGGED",
        "UNTAGGED",
    ),
    Edit(
        "victim and enemy get each other's share",
        "modes/contention/point.py",
        "VICTIM: split.victim, ENEMY: split.enemy",
        "ENEMY: split.victim, VICTIM: split.enemy",
    ),
    Edit("the user's totals are all the victim's", "modes/contention/point.py", "totals[each.name]", "totals[VICTIM]"),
    Edit("far hits count as DRAM reads", "analysis/attribution.py", "fetched = _each(_minus, fetched, far)", "pass"),
    Edit("the two sides swap SMs", "modes/contention/placement.py", "for spec in specs]", "for spec in specs[::-1]]"),
    Edit("a timeline's samples keep the GPU's clock", "modes/timeline.py", "each.start - origin for", "each.start for"),
    Edit("every workload has the same stagger", "modes/timeline.py", "position * seconds", "bool(position) * seconds"),
    Edit(
        "the fetch granularity is reported and not set",
        "engine/session.py",
        "self.scope.enter_context(self.gpu.limited(FETCH_GRANULARITY, wanted))",
        "wanted",
    ),
    Edit(
        "a later run's repeat comes first",
        "modes/attach/run.py",
        "earlier.counts + now.counts",
        "now.counts + earlier.counts",
    ),
    Edit("a warm victim finds the last replay's data", "engine/cache.py", "self.empties or self.fills", "self.empties"),
]
