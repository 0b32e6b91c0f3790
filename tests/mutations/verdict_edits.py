"""Edits that would each give a wrong bound, load or finding, and so must each fail a test."""

from edits import Edit

TESTS = ("roofline", "other_chips", "summary", "tuning", "true_counts", "unlike_steps", "graphs")
BOUND, NOTICES, TUNING = "analysis/roofline.py", "report/notices.py", "analysis/findings/tuning.py"
STEPS, PLACEMENT = "recording/like_steps.py", "engine/restore/launch_restorer.py"

EDITS = [
    Edit(f"verdict: {what}", file, old, new, TESTS)
    for what, file, old, new in [
        ("a part with a missing pass is known", BOUND, "if means and None not in means:", "if means:"),
        ("an unmeasured part is idle", BOUND, ".get(part, 100)", ".get(part, 0)"),
        ("L1 alone is a bound", BOUND, '("l1", "issue", "integer"))', '("issue", "integer"))'),
        ("a cast is compute", BOUND, "_ISSUE_KEEPS_UP = 0.8", "_ISSUE_KEEPS_UP = 1"),
        ("any kernel names a sum's bound", "analysis/summary_row.py", "time_ns > row.time_ns / 2", "time_ns > 0"),
        ("A100 has no FP32 load", "loads.py", "beside_flops and family.issue_stands_for_fp32", "beside_flops"),
        ("L1's requests are left out", "loads.py", "beside_flops and not family.queues_l1_requests", "True"),
        ("Turing rounds as others do", "chips.py", "shared_step_bytes=256", "shared_step_bytes=128"),
        ("the least at stake is first", NOTICES, "-fault.at_stake_ns", "fault.at_stake_ns"),
        ("a fault's launches are not summed", NOTICES, "sum(ns for ns, _, _ in own)", "max(ns for ns, _, _ in own)"),
        ("a graph keeps its zeros", "result/graph_counts.py", "each.name != GRAPH", "True"),
        ("every load is the widest", TUNING, "if not cycles:", "if True:"),
        ("a copy to shared memory uses no bytes", TUNING, " + widest * (requests - through_registers)", ""),
        ("divergence gains beyond memory's load", TUNING, '_busiest(view, ("dram", "l2", "l1"))', "0"),
        ("a constant is an operation", "binaries/halves.py", "+= first == _ZERO or", "+= False and"),
        ("a loop reloads its constants", "engine/halves.py", "min(count * moves / everything, moves)", "count / 2"),
        ("a copy's reads are the SMs'", "engine/steady_hits.py", " and not may_have_copies", ""),
        ("a sum's hit rate mixes passes", "analysis/sums.py", "counters += (READS_BESIDE_HITS,)", "pass"),
        ("a persistent kernel has one size", STEPS, " or is_persistent", ""),
        ("stray bytes always count", STEPS, "if self._shapes_vary:", "if True:"),
        ("a restore moves pages", PLACEMENT, "wait()\n        self._placement.restore()", "wait()"),
        ("a node that is off runs", "gpu/graph_copy.py", "self._replaced[own] = None", "pass"),
        ("a changed graph keeps its nodes", "gpu/graph_copy.py", "self._nodes = None\n        for", "for"),
    ]
]
