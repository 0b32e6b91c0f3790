"""Trains under each mode of the Python API, and prints what came of it as JSON.

The first step, in which Adam builds its state, and the fourth are measured.
"""

import json
import sys
from functools import partial

import torch
from adam_loop import train

import cuptiprof

OPTIONS = {"metrics": "l2.read_sectors", "repeat": 2}


def in_profiler(step, replayed, **options):
    with cuptiprof.Profiler(**{**OPTIONS, **options}) as prof:
        for _ in prof.replays() if replayed else [None]:
            with prof.range("step"):
                step()
    return prof.result


def as_victim(step):
    def victim(stream):
        with torch.cuda.stream(torch.cuda.ExternalStream(int(stream))):
            step()

    result = cuptiprof.contend(cuptiprof.Launch(victim), restore=True, repeat=2, after=True)
    step()  # `contend` undoes every run
    return result


MODES = {
    "range": partial(in_profiler, replayed=False, repeat=None),
    "range by kernel": partial(in_profiler, replayed=False, per_kernel=True),
    "timeline": cuptiprof.timeline,
    "profile": partial(cuptiprof.profile, restore=True, **OPTIONS),
    "profile, warm": partial(cuptiprof.profile, restore=True, cache="warm", **OPTIONS),
    "profile by kernel": partial(cuptiprof.profile, restore=True, per_kernel=True, **OPTIONS),
    "replays": partial(in_profiler, replayed=True, restore=True),
    "replays by kernel": partial(in_profiler, replayed=True, restore=True, per_kernel=True),
    "contend": as_victim,
}


def outcome(measure, workers):
    found = {"ranges": [], "findings": [], "refusals": []}

    def around(number, step):
        if number not in (0, 3):
            step()
            return
        runs = []
        try:
            result = measure(lambda: runs.append(step()))
        except cuptiprof.InputError as error:
            found["refusals"].append({"runs": len(runs), "message": str(error)})
            step()
        else:
            found["ranges"].append(len(result.ranges))
            found["findings"] += [each.code for each in result.findings]

    print(measure, workers, file=sys.stderr)  # for a crash that has no traceback
    return {"losses": train(around, workers), **found}


if __name__ == "__main__":
    outcomes = {}
    for workers in (0, 1):
        outcomes[workers] = {name: outcome(measure, workers) for name, measure in MODES.items()}
        outcomes[workers]["plain"] = train(workers=workers)
    print(json.dumps(outcomes))
