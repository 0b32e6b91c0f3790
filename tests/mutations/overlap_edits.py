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
            "side: caught}",
            "side: self.caught.get(side, caught)}",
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

WHY, VICTIM = "experiments/contention/why.py", "recording/victim_parts.py"
EDITS += [
    Edit(f"slowdown: {what}", file, old, new, tests)
    for tests, own in {
        ("causes",): [
            ("the search for a queue's depth goes astray", WHY, "< wanted else", "> wanted else"),
            ("no stand-in scatters", WHY, "scatters=profile.scatters", "scatters=False"),
            ("a wait is added to the other causes", "analysis/causes.py", "(_waiting(point), *tried)", "()"),
            ("an idle victim's own time is a wait", "analysis/causes.py", " - idle.alone_ns", ""),
            ("DRAM's fetches are all asked for", "experiments/contention/profile.py", " / fetched_sectors", ""),
        ],
        ("run_victim",): [
            ("turns are not scaled up", "analysis/tagged_kernels.py", "turns * sectors", "sectors"),
            ("one launch is scaled up", VICTIM, "len(had) == ", "len(had) <= "),
            (
                "earlier parts are forgotten",
                "recording/by_run.py",
                "if self.victims_part else own",
                "if False else own",
            ),
            ("turns go by a period", VICTIM, "int(number // parts * _GOLDEN % 1 * parts)", "0"),
            ("turns reach into a pool", VICTIM, "[] if self._part is None else list", "list"),
            ("another stream's records are the victim's", "recording/victim_choice.py", " and is_on_its_stream", ""),
        ],
        ("commands",): [
            (
                "a later run begins where it likes",
                "recording/ranges.py",
                "self._launches >= schedule.program_start",
                "True",
            ),
            (
                "a process without the victim keeps the counters",
                "recording/ranges.py",
                "if has_no_victim and",
                "if False and",
            ),
        ],
        ("pair_in_program",): [
            ("each stream's copy has room of its own", "recording/inputs.py", "if taken + size >", "if size >"),
            ("inputs are not put back", "run/pair_process.py", "earlier.put_inputs_back(later, known)", "pass"),
            ("the later launch's inputs are overwritten", CAUGHT, "besides=taken", "besides=AddressSet([])"),
        ],
    }.items()
    for what, file, old, new in own
]
