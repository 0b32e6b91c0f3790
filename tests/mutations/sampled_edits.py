"""Edits to the sampled run that would each give wrong numbers or words, and so must each fail a test."""

from edits import Edit

TESTS = ("real_samples", "program_steps", "sampled", "sampler")
SHARES, ESTIMATES = "analysis/program/shares.py", "analysis/program/estimates.py"
STEPS, GAPS, WINDOWS = "analysis/program/steps.py", "analysis/program/gaps.py", "sampler/windows.py"

EDITS = [
    Edit(f"sampled: {what}", file, old, new, TESTS)
    for what, file, old, new in [
        ("samples are shared by time alone", SHARES, "weight = time * rates[phase]", "weight = time"),
        ("a kernel has no head or tail", SHARES, "_EDGE_NS = 4000", "_EDGE_NS = 0"),
        ("a kernel's body has one rate", SHARES, "_PULL_NS = 1000", "_PULL_NS = 10**9"),
        ("a body's phases go by nothing", SHARES, "_PULL_NS = 1000", "_PULL_NS = 0"),
        ("loads are shared as time", SHARES, 'name.endswith("_ns") and', "False and"),
        ("a held step is steady", STEPS, "is_usual & ~was_held", "is_usual"),
        ("a held launch did more", ESTIMATES, '["held"][launches] > 0', '["held"][launches] > 1'),
        ("a shared sample has no error", SHARES, "(fraction * (1 - fraction))", "(fraction * 0)"),
        (
            "windows are not aligned",
            "events/windows.py",
            "samples.starts + shift, samples.ends + shift",
            "*samples[:2]",
        ),
        ("other work goes unseen", "analysis/program/alignment.py", "is_in_gaps or dispatches", "False and dispatches"),
        (
            "a kernel that starts early overlaps",
            "analysis/cover.py",
            "    own = starts.copy()\n",
            "    return starts\n",
        ),
        ("overlapping launches are samples", ESTIMATES, "> 0) & ~self._is_beside)", "> 0))"),
        ("warm-up launches stand for steady ones", ESTIMATES, ', rows["scope"], is_steady)', ', rows["scope"])'),
        ("the first step is steady", STEPS, "is_steady[: 1 + (is_warm", "is_steady[: 0 * (is_warm"),
        ("stalls that recur are left out", STEPS, "if stalls.sum() < _RECURRING:", "if True:"),
        ("a layer is a step", STEPS, "not may_be_layer or", "True or"),
        ("a call parts queued kernels", GAPS, "if label.kind == CALL:  # a call", "if False:  # a call"),
        ("a step's copies are gaps", GAPS, "copy_ns=busy_ns - kernel_ns", "copy_ns=0"),
        (
            "idle samples are decoded",
            WINDOWS,
            "if self._paused_at else sampler.backlog",
            "if False else sampler.backlog",
        ),
        ("scraps are samples", "cupti/sampling.py", "enumerate(spans) if start < end", "enumerate(spans)"),
        ("a partial sample ends the sampler", WINDOWS, "in dispatches if count > 0", "in dispatches"),
        ("a partial sample is shared out", "events/windows.py", "lacking == lacking.min()", "True"),
        ("windows never grow rarer", WINDOWS, "self._spent += max(", "self._spent += 0.001 * max("),
        ("a thinned trace has no holes", "events/traces.py", "> 0] = 0", "> 0] += 0"),
        (
            "a filtered trace is thinned",
            "recording/tracing.py",
            " and settings.all_launches",
            "",
        ),
        ("every call has a record", "cupti/host_calls.py", " if _SLOW.match(name)}", "}"),
        ("counts are lost in a merge", "result/events.py", "> 0] = 1 + numpy.arange(", "> 0] = 1 + 0 * numpy.arange("),
    ]
]
