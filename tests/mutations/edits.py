"""Edits to the measuring code that would each give wrong numbers, and so must each fail a test."""

from collections.abc import Sequence
from typing import NamedTuple

MEASURING = (
    "numbers",
    "order",
    "own_share",
    "victim_tags",
    "causes",
    "split",
    "run_victim",
    "source",
    "tuning",
    "run",
    "loop",
    "contend",
    "timeline",
    "failures",
    "times",
    "damage",
    "losses",
    "choosing",
    "steps",
    "graphs",
    "disturbances",
    "times_alone",
    "monitor",
    "names",
    "grouping",
    "fatbins",
    "cuda_source",
)


class Edit(NamedTuple):
    """`old` stands once in `file`, which is under cuptiprof/. Each of `tests` names a tests/test_NAME.py to run."""

    what: str
    file: str
    old: str
    new: str
    tests: Sequence[str] = MEASURING


EDITS = [
    Edit(
        "the enemy is never tagged",
        "experiments/contention/runner.py",
        "REWRITES.get(tag.how) if tag else None",
        "None",
    ),
    Edit(
        "contend warms the enemy",
        "experiments/contention/runner.py",
        "self._run_plainly(VICTIM)",
        "self._run_plainly(ENEMY)",
    ),
    Edit(
        "the split is read from the untagged run",
        "experiments/contention/point.py",
        "outcome.ranges[together], outcome",
        "outcome.ranges[UNTAGGED], outcome",
    ),
    Edit("written buffers are never restored", "workloads/buffers.py", "if not self.restores:", "if True:"),
    Edit(
        "metric names are paired in reverse", "engine/collectors/ranges.py", "zip(names, row,", "zip(names[::-1], row,"
    ),
    Edit("ranges get their counts in reverse", "engine/loop.py", "collector.read(),", "collector.read()[::-1],"),
    Edit(
        "application replay's runs stay in repeat order",
        "engine/assemble.py",
        "[run for first in range(passes) for run in runs[first::passes]]",
        "runs",
    ),
    Edit("ranges get their times in reverse", "engine/loop.py", "self._pushed, runs,", "self._pushed, runs[::-1],"),
    Edit("a child range is cold too", "engine/loop.py", "fresh and depth == 1", "fresh"),
    Edit("--each empties L2 before every workload", "experiments/ranges.py", "fresh=position == 0", "fresh=True"),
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
        "an uncounted parent does not wait for the flush",
        "engine/loop.py",
        "if collected else self._empty_and_wait",
        "",
    ),
    Edit(
        "a buffer is restored the wrong way round",
        "workloads/buffers.py",
        "original.copy_to(address, self._stream)\n        self",
        "original.copy_from(address, self._stream)\n        self",
    ),
    Edit(
        "a launch's replays are left in memory",
        "engine/restore/restorer.py",
        "finish(self) -> None:\n        self._put_back()",
        "finish(self) -> None:\n        pass",
    ),
    Edit("the launch count takes one too many", "engine/job.py", "0 < number", "0 <= number"),
    Edit(
        "the idle grid's counts are taken for the work's",
        "engine/collectors/ranges.py",
        "rows[self._idle_ranges :]",
        "rows[: len(rows) - self._idle_ranges]",
    ),
    Edit("the noise floor is the largest sample", "engine/collectors/ranges.py", "statistics.median(", "max("),
    Edit("ranges are read in the image's order", "cupti/ranges.py", ", key=numbers.__getitem__", ""),
    Edit(
        "every batch takes the same pass",
        "cupti/collection.py",
        "start_at(self._run + self._batch,",
        "start_at(self._batch,",
    ),
    Edit(
        "a parent leaves out its last piece",
        "recording/nesting.py",
        "for piece in self.pieces for counts",
        "for piece in self.pieces[:-1] or self.pieces for counts",
    ),
    Edit(
        "a parent has only its first piece's kernels",
        "recording/nesting.py",
        "in runs for record",
        "in runs[:1] for record",
    ),
    Edit(
        "a rate over pieces is turned over",
        "recording/nesting.py",
        "total[hits] / total[lookups]",
        "total[lookups] / total[hits]",
    ),
    Edit(
        "records are not put in launch order",
        "cupti/activity.py",
        "sorted(found, key=lambda each: each[:2])",
        "found",
    ),
    Edit(
        "busy time includes gaps", "engine/assemble.py", "busy_time(_spans(records))", "busy_time([_extent(records)])"
    ),
    Edit("overlap is the best replay's", "engine/assemble.py", "overlap=min(", "overlap=max("),
    Edit("concurrent streams are not held", "experiments/launcher.py", "len(specs) > 1", "False"),
    Edit(
        "the victim does not wait for the enemy",
        "experiments/contention/runner.py",
        "victim.stream.wait_for(self._gate.address(flag))",
        "pass",
    ),
    Edit(
        "the gap is left out",
        "experiments/contention/runner.py",
        "pause(gap + enemy.head_start)",
        "pause(enemy.head_start)",
    ),
    Edit("the enemy's work has no margin", "experiments/contention/runner.py", "_MARGIN = 1.3", "_MARGIN = 0.5"),
    Edit(
        "the window is left on the enemy's stream", "experiments/contention/tags.py", "stream.set_window(0, 0)", "pass"
    ),
    Edit(
        "overtime counts as steady",
        "experiments/contention/runner.py",
        "max(work[first::replays_a_pass]) <= amount",
        "True",
    ),
    Edit(
        "the spare replay is kept in place of the first",
        "experiments/contention/runner.py",
        "counts[:repeat]",
        "counts[-repeat:]",
    ),
    Edit(
        "--after never runs the enemy",
        "experiments/contention/scenarios.py",
        "(VICTIM,), enemy_first=True",
        "(VICTIM,)",
    ),
    Edit(
        "--after runs the enemy once whatever the gap",
        "experiments/contention/runner.py",
        "range(self._launches_in_gap if",
        "range(1 if",
    ),
    Edit("later scenarios are not restored", "experiments/contention/runner.py", "loop.prepare()", "pass"),
    Edit(
        "the result is the untagged run",
        "experiments/contention/point.py",
        "tagged(TAGS[split.method])[1]",
        "UNTAGGED",
    ),
    Edit(
        "victim and enemy get each other's share",
        "experiments/contention/point.py",
        "VICTIM: split.victim, ENEMY: split.enemy",
        "ENEMY: split.victim, VICTIM: split.enemy",
    ),
    Edit(
        "the user's totals are all the victim's",
        "experiments/contention/point.py",
        "totals[each.name]",
        "totals[VICTIM]",
    ),
    Edit("far hits count as DRAM reads", "analysis/attribution.py", "fetched = minus(fetched, far)", "pass"),
    Edit("pair: an image's size is remembered", "cupti/ranges.py", "ranges != self._sized_for", "not self._sized_for"),
    Edit("pair: a window is of the stated size", "gpu/device.py", "_WINDOW_MARGIN = 1 << 20", "_WINDOW_MARGIN = 0"),
    Edit(
        "pair: only a victim's first part is tagged", "experiments/contention/tags.py", "in range(count)", "in range(1)"
    ),
    Edit("pair: a bound takes the fewest misses", "analysis/bounds.py", "1 - misses / reads", "1 - 0 / reads"),
    Edit("pair: a stand-in never evicts", "experiments/contention/why.py", "rates, True, kept", "rates, False, 0"),
    Edit("pair: each cause includes the last", "experiments/contention/why.py", "            before = now\n", ""),
    Edit("pair: every enemy floods", "experiments/contention/shadow.py", "_FLOOD_SHARE = 0.8", "_FLOOD_SHARE = 0"),
    Edit(
        "pair: the limit picks the fastest victim",
        "analysis/sharing.py",
        "plan.enemy_slowdown or",
        "plan.victim_slowdown or",
    ),
    Edit("pair: the winner is not timed again", "experiments/split/measure.py", "confirmed=closely", "confirmed=True"),
    Edit("pair: a victim's window stays", "engine/windows.py", "set_window(stream, 0, 0)", "pass"),
    Edit("lines: twins are counted", "cupti/pc_sampling.py", " and not name.endswith(_TWIN)", ""),
    Edit("lines: only one buffer is read", "cupti/pc_sampling.py", " or not self._data.remainingNumPcs", " or True"),
    Edit("lines: inlined code has no callers", "binaries/lines.py", "callers = earlier[self._number()]", "pass"),
    Edit("lines: the counters are kept", "engine/loop.py", "release()\n            with", "plan\n            with"),
    Edit("lines: streams are held while patched", "engine/collectors/probes.py", "may_block_launches = True", "pass"),
    Edit(
        "lines: a launch is sampled too late", "recording/single_launch.py", "sees_warm_up=True", "sees_warm_up=False"
    ),
    Edit("lines: any waste is mentioned", "analysis/findings/tuning.py", "= 0.05, 1000", "= 0, 0"),
    Edit(
        "the two sides swap SMs",
        "experiments/contention/placement.py",
        "for spec in specs]",
        "for spec in specs[::-1]]",
    ),
    Edit(
        "a timeline's samples keep the GPU's clock",
        "engine/collectors/sampling.py",
        "each.start - origin for",
        "each.start for",
    ),
    Edit("a sample is lost at each read", "cupti/sampling.py", "0 if self._has_had_first else 1", "1"),
    Edit("shares are added up", "experiments/history.py", "if is_additive(name):", "if True:"),
    Edit("history grows", "experiments/history.py", "if count == self._most * stride:", "if False:"),
    Edit("the unfinished interval is lost", "experiments/monitor.py", ", *self._waiting]", "]"),
    Edit("a grid's sync goes unseen", "binaries/ptx.py", " or bool(words & syncing)", ""),
    Edit("clusters are not asked for", "workloads/runnable.py", ", spec.grouping)", ")"),
    Edit("a stale build is used", "binaries/source/cache.py", '_digests(saved["headers"]) == ', ""),
    Edit("newer PTX goes to the driver", "binaries/targets.py", "format(*min(", "format(*max("),
    Edit("an emptied kernel is taken", "binaries/source/nvcc.py", "*_ALWAYS, _STRICT,", "*_ALWAYS,"),
    Edit("PTX comes before a cubin", "binaries/fatbin.py", "return target.is_cubin,", "return not target.is_cubin,"),
    Edit("arguments match in any order", "names/patterns.py", "return in_order and has_fewer and", "return"),
    Edit(
        "every workload has the same stagger",
        "experiments/timeline.py",
        "position * seconds",
        "bool(position) * seconds",
    ),
    Edit(
        "the fetch granularity is reported and not set",
        "engine/session.py",
        "self.scope.enter_context(self.gpu.limited(FETCH_GRANULARITY, wanted))",
        "wanted",
    ),
    Edit(
        "a later run's repeat comes first",
        "modes/attach/guest/ledger.py",
        "entry.counts += map(dict, whole.counts)",
        "entry.counts[:0] = map(dict, whole.counts)",
    ),
    Edit("a warm victim finds the last replay's data", "engine/cache.py", "self.empties or self.fills", "self.empties"),
    Edit(
        "waiting is left out of latency",
        "engine/assemble.py",
        "run.stopwatch_ns.get(info.name, end - start)",
        "end - start",
    ),
    Edit("rates are over the host's time too", "engine/assemble.py", "share ** time_exponent(name)", "1"),
    Edit("a partition is always claimed", "engine/assemble.py", "escaped == {False}", "escaped"),
    Edit("a restore leaves dirty lines", "engine/loop.py", "self._cleans = True", "pass"),
    Edit("new arrays are wiped", "engine/restore/program_state.py", "copy.copy_to(memory.start, self._stream)", "pass"),
    Edit("a view counts as a new array", "engine/restore/program_state.py", " if not taken.overlaps(array.memory)", ""),
    Edit(
        "replays draw new random numbers",
        "engine/restore/restorer.py",
        "super().restore()\n        self._program.host.restore()",
        "super().restore()",
    ),
    Edit("freed memory is restored", "engine/restore/restorer.py", "if self._freed():", "if False:"),
    Edit("scratch memory counts as freed", "engine/restore/guard.py", "call.argument(0) not in self._made and ", ""),
    Edit("another thread's work is undone", "engine/restore/guard.py", "self.active.add(thread)", "pass"),
    Edit("other threads run during a replay", "engine/restore/guard.py", "self._alone = thread", "pass"),
    Edit("a loader's batch is cut into", "engine/restore/guard.py", " and not any(map(may_be_filling, loaders))", ""),
    Edit("a forked child cleans up", "gpu/device.py", "return os.getpid() != self._process", "return False"),
    Edit("a file that is made anew has only the newest range", "result/journal.py", "start(whole())", "start(added)"),
    Edit(
        "a piece goes to the innermost range alone",
        "recording/nesting.py",
        "self.open:\n            each.pieces",
        "self.open[-1:]:\n            each.pieces",
    ),
    Edit("a later run stays in its open batch", "cupti/keyed.py", " and self._pass_number in wanted", ""),
    Edit(
        "launches are matched by name alone", "modes/attach/guest/picker.py", "(symbol, shape)} on", "(symbol, ())} on"
    ),
    Edit("unlike pieces are joined", "modes/attach/guest/ledger.py", "entry.cuts != left.cuts", "False"),
    Edit("a thread launches between pieces", "modes/attach/guest/ranges.py", "self._hold_other_threads()", "pass"),
    Edit("a stop is ignored", "modes/attach/guest/picker.py", "self.started = starting", "self.started = True"),
    Edit(
        "a context is left after it has gone",
        "modes/attach/guest/guest.py",
        "call.entering and name.startswith(_ENDS_CONTEXT)",
        "False",
    ),
    Edit("the counters are taken late", "modes/attach/guest/guest.py", "self._station.prime()", "pass"),
    Edit(
        "a filter takes the ranges inside too",
        "events/nvtx_filter.py",
        "around.pushed, at_top=True",
        "around.pushed, at_top=False",
    ),
    Edit("ranges are listed as they end", "events/merge.py", "each.evidence.get(ORDER, 0)", "0"),
    Edit("by kernel, a flush gets no range", "cupti/keyed.py", "self._batch.append(None)", "pass"),
    Edit("by kernel, passes are joined by place", "cupti/keyed.py", "(slot.place, first.place)", "(slot.place, 0)"),
    Edit("by kernel, unlike steps are joined", "modes/steps.py", "collector.images.keep_one_pass(key)", "pass"),
    Edit(
        "by kernel, a graph runs beside its nodes",
        "modes/launches.py",
        "self.graphs.stand_in() or 0",
        "graph.arguments[0].value",
    ),
    Edit("by kernel, a graph's edges are ignored", "gpu/graph_nodes.py", "in _edges(graph):", "in ():"),
    Edit("by kernel, a failure loses the steps", "modes/attach/guest/guest.py", "self._station.add_steps()", "pass"),
    Edit("by kernel, an error leaves the pass open", "modes/per_kernel.py", "gpu.settle(gpu.timeout)", "pass"),
    Edit("by kernel, ranges do not tell launches apart", "modes/steps.py", "if around:", "if False:"),
    Edit("by kernel, part of a step is a step", "modes/steps.py", "cut_short and self.is_counted", "False"),
    Edit(
        "by kernel, a graph's kernels share their places",
        "modes/launches.py",
        "(node, graph), place)",
        "(node, graph))",
    ),
    Edit("by kernel, a call's return is waited for", "engine/restore/guard.py", "self._in_driver.clear()  #", "#"),
    Edit("by kernel, a launch's end goes unheard", "cupti/callbacks.py", "with self._lock:  #", "if True:  #"),
    Edit(
        "by kernel, overlap counts as busy twice", "engine/pace.py", "max(last, record.start), 0)", "record.start, 0)"
    ),
    Edit(
        "a read-out pause lengthens an open range",
        "engine/nesting.py",
        "self._paused_ns += time.monotonic_ns() - self._paused_at",
        "pass",
        ["losses"],
    ),
    Edit(
        "only the last read-out pause is taken out",
        "engine/nesting.py",
        "self._paused_ns += ",
        "self._paused_ns = ",
        ["losses"],
    ),
    Edit(
        "a whole graph has its largest gap",
        "modes/steps.py",
        "sum(each.evidence[name]",
        "max(each.evidence[name]",
        ["steps"],
    ),
    Edit("a record omits dynamic shared memory", "cupti/records.py", " + record.dynamicSharedMemory", "", ["causes"]),
    Edit("a record omits static shared memory", "cupti/records.py", "record.staticSharedMemory + ", "", ["causes"]),
]
