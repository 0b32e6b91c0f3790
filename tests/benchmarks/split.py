"""How long `cuptiprof split` takes, as a whole process, for two kernels of about 1 ms. It needs a GPU.

python tests/benchmarks/split.py
"""

import json
import subprocess
import sys
import time

PAIR = ["--victim", "spin:blocks=4096,threads=256,ops=30k", "--enemy", "copy:size=2G"]

for _ in range(3):
    started = time.monotonic()
    command = [sys.executable, "-m", "cuptiprof", "split", *PAIR, "--format", "json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    alone = " and ".join(f"{each['span_ns']['median'] / 1e6:.2f} ms" for each in result["ranges"])
    print(f"{len(result['plans'])} plans for kernels of {alone}: {time.monotonic() - started:.1f} s")
print(result["environment"]["gpu"])
