"""Runs a script under torch.profiler: python profiled_ops.py SCRIPT ARGUMENTS

Its last line is JSON, with the nanoseconds of each op's own kernels.
"""

import json
import runpy
import sys
from collections import Counter

import torch

del sys.argv[0]
with torch.profiler.profile() as profile:
    runpy.run_path(sys.argv[0], run_name="__main__")
times = Counter()
for event in profile.events():
    for kernel in event.kernels:
        if event.name.startswith("aten::") and not kernel.name.startswith(("Memcpy", "Memset")):
            times[event.name.removeprefix("aten::")] += 1e3 * kernel.duration
print(json.dumps(times))
