"""Edits that would each harm a program, or lose or leak something, and so must each fail a test."""

from edits import Edit

TESTS = ("replays", "saving", "other_tools", "damage")
LAUNCH, STATE = "engine/restore/launch_restorer.py", "engine/restore/program_state.py"
PINNED = "engine/restore/pinned_state.py"

EDITS = [
    Edit(f"harm: {what}", file, old, new, TESTS)
    for what, file, old, new in [
        ("a checkpoint beside a thread", "engine/restore/writable.py", "device) if self.writers", "device) if False"),
        ("another's pinned bytes are undone", PINNED, "filter(state.overlaps, self._targets)", "self._targets"),
        ("a pinned tensor is taken for a buffer", PINNED, "chain(self._tensors.ranges, ", "chain("),
        ("a kernel's pinned memory is taken for a buffer", PINNED, "self._given, self._targets)", "self._targets)"),
        ("cuRAND's first use passes", "engine/restore/program_restorer.py", " or has_seeded", ""),
        ("changed pinned memory goes unseen", LAUNCH, "self._pinned and self._pinned.changed()", "False"),
        ("a pinned argument goes unseen", LAUNCH, " and self._is_given(self._memory.on_host)", " and False"),
        ("a new heap is restored", LAUNCH, "not self._memory.has_heap and heap.has_heap()", "False"),
        ("a failure leaves no run", LAUNCH, "self._runs != 1", "False"),
        ("a long launch is replayed", LAUNCH, "seconds > self._gpu.timeout", "False"),
        ("replays print", LAUNCH, "elif not self._is_silent:", "elif False:"),
        ("threads cannot print", "engine/restore/printing.py", "and not is_the_drivers(thread)", "and False"),
        ("handlers run at once", "engine/restore/signals.py", "(callable(handler) or of_c_too)", "of_c_too"),
        ("zeros are not restored", "engine/restore/device_copy.py", "for each in self._zeros:", "for each in ():"),
        ("a replaced array is restored", STATE, "return not all(map(alive.overlaps, dropped))", "return False"),
        ("a growing list is restored", STATE, "len(now) > len(before)", "False"),
        ("a failed write is silent", "run/log_reader.py", "failure := log.write_failure", "failure := None"),
        ("a trace is saved only at the end", "run/log_reader.py", "            self._save_trace()\n", ""),
        ("a folder in use is cleared", "scratch.py", " and _lock(path, scope, for_clearing=True)", ""),
        ("an earlier result is emptied", "result/journal.py", "self._has_earlier_result and not", "False and not"),
        ("arguments are saved", "names/commands.py", "*scripts[:1]", "*arguments"),
        ("a program's tracing is taken", "cupti/other_tools.py", "status == _NOT_COMPATIBLE", "False"),
    ]
]
