"""How long `contend` and `split` take, each as a whole process. It needs a GPU.

python tests/benchmarks/pairs.py
"""

import json
import subprocess
import sys
import time

COMMANDS = (
    "contend",
    "contend --why",
    "split --victim spin:blocks=4096,threads=256,ops=30k --enemy copy:size=2G",  # 1 ms each on an H200
)

for command in COMMANDS:
    started = time.monotonic()
    words = [sys.executable, "-m", "cuptiprof", *command.split(), "--format", "json"]
    result = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    print(f"| `{command}` | {time.monotonic() - started:.1f} s |")
print(result["environment"]["gpu"])
