"""Edits that would each blame the wrong kernel, or by the wrong amount, and so must each fail a test."""

from edits import Edit

TESTS = ("overlaps", "run_victim", "pair_in_program")
COMPANY, ROWS = "analysis/program/company.py", "analysis/program/overlaps.py"
WAITS, CAUGHT = "recording/waits.py", "recording/caught.py"

EDITS = [
    Edit(f"overlap: {what}", file, old, new, TESTS)
    for what, file, old, new in [
        ("a late launch has waited", COMPANY, "self._launched_by()[waiting], ", ""),
        ("the least neighbour is the main one", COMPANY, "(-time, work)", "(time, work)"),
        ("another thread's launch is awaited", COMPANY, " & ~came_later", ""),
        ("a wait is no part of the time", ROWS, "company.durations[launches] + waits,", "company.durations[launches],"),
        ("a loss is a gain", ROWS, "in_turn.values - spans", "spans - in_turn.values"),
        ("all reads are extra", ROWS, "reads - reads_alone.values", "reads"),
        ("any place in a loop is alike", "analysis/program/baselines.py", "if not company.lane.steps:", "if True:"),
        ("any wait is for everything", WAITS, "return self._of_host == self._queued", "return True"),
        ("an event orders nothing", WAITS, "self._of_events.get(call.argument(1), {})", "{}"),
        ("any GPU's wait will do", WAITS, " if stream.context == context", ""),
        ("a late cut parts launches", "recording/cuts.py", "any(each != place for each in due)", "False"),
        ("a blend is contended", "recording/victim.py", "MIXED if len(found) > 1", "CONTENDED if len(found) > 1"),
        ("freed memory is used", CAUGHT, " or not each.has_its_memory", ""),
        (
            "the first launch stays",
            CAUGHT,
            "self.caught[side] = Caught(launch)",
            "self.caught.setdefault(side, Caught(launch))",
        ),
        ("a copy is no work", WAITS, "            if call.entering:", "            if False:"),
        (
            "a missed cut stays unmade",
            "recording/cuts.py",
            "each <= place or (at_edge and each.edges == place.edges)",
            "each == place",
        ),
        ("the first screen has the least losses", ROWS, "(-losses * whole", "(losses * whole"),
        ("a thread copies changed memory", "run/pair_process.py", "writes=True", "writes=False"),
        ("a handler saves changed memory", "run/pair_process.py", "            _take_over_signals()\n", ""),
        ("a late free goes unseen", "run/pair_process.py", "if not self._catcher.has_both(context):", "if False:"),
        ("the shell goes on", "run/pair_process.py", "end_ancestors(self._config.supervisor)", "pass"),
    ]
]
