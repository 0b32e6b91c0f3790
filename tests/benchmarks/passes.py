"""The least that replaying one launch can cost, which is CUPTI's own calls: python tests/benchmarks/passes.py

It needs a GPU, and prints a Markdown table. grid.py has the whole processes that these times are part of.
"""

import statistics

from cases import bare_passes
from work import Work

from cuptiprof.cupti import target
from cuptiprof.cupti.host import find_chip
from cuptiprof.metrics.plan import Selection, make_plan

work = Work()
chip = find_chip(target.start(0))
print("| metrics | passes | CUPTI's calls for one launch |\n|---|---|---|")
for name in ("basic", "full"):
    plan = make_plan(chip, Selection(sets=(name,), launches=True))
    seconds = statistics.median(bare_passes(work, plan.config)[1:])
    print(f"| `--set {name}` | {plan.passes} | {seconds:.2f} s |", flush=True)
