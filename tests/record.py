"""Records the counter image and the results in tests/data, on a real GPU: python tests/record.py FOLDER"""

import gzip
import itertools
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

from support.device import Host
from support.tools import MIB, TESTS, run_cli
from support.traces import anonymous

import cuptiprof
from cuptiprof.checks import verify
from cuptiprof.cupti.host import Chip

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)


def record_image():
    def keep(chip, data, metrics, places):
        """The last image to be evaluated has all the passes."""
        rows = evaluate(chip, data, metrics, places)
        (folder / "counters.bin.gz").write_bytes(gzip.compress(data.view, mtime=0))
        (folder / "counters.json").write_text(json.dumps({"chip": chip.name, "metrics": metrics, "rows": rows}) + "\n")
        return rows

    evaluate = Chip.evaluate
    with mock.patch.object(Chip, "evaluate", keep):
        cuptiprof.profile("stream:size=16MiB", metrics=["l2.read_hit_pct", "dram__sectors_read.sum"], repeat=2)


def save(name, result):
    anonymous(result).save(folder / f"{name}.json.gz")


def shifting():
    """Reads four times as much in the second pass."""
    calls = itertools.count()
    return lambda: host.read((64 if next(calls) <= 5 else 256) * MIB)


def alternating():
    calls = itertools.count()
    return lambda: host.read((64 if next(calls) % 2 else 256) * MIB)


HIT_RATE = "lts__t_sector_hit_rate.pct"
for name, result, _ in verify.run_experiments(None):
    save(f"verify-{name}", result)
record_image()
with Host(256 * MIB) as host:
    for name, work, options in [
        ("stream", "stream:size=256MiB", {}),
        ("copy", "copy:size=64MiB", {}),
        ("stride", "stride:size=256MiB", {}),
        ("upload", "upload:size=64MiB", {"set": "l2"}),
        ("tiny", "stream:size=512,threads=32", {"metrics": HIT_RATE, "set": "l2", "repeat": 30}),
        ("per-second", "stream:size=16MiB", {"metrics": "dram__bytes_read.sum.per_second"}),
        ("far", ["stream:size=8M,buffer=x,blocks=100", "stream:buffer=x,blocks=37"], {"each": True, "set": "l2"}),
        ("shifting", shifting(), {"metrics": HIT_RATE, "repeat": 5}),
        ("alternating", alternating(), {"metrics": "l2.read_sectors"}),
        ("sweep", "stream", {"sweep": "size=8M..128M", "cache": "warm", "metrics": "l2.read_hit_pct", "repeat": 3}),
    ]:
        save(name, cuptiprof.profile(work, **options))
subprocess.run(["nvcc", "-arch=native", TESTS / "programs/ladder.cu", "-o", folder / "ladder"], check=True)
run_cli("run", "--set", "memory", "-o", "ladder.json.gz", "./ladder", cwd=folder, check=True)
(folder / "ladder").unlink()
save("ladder", cuptiprof.load(folder / "ladder.json.gz"))
save("contend", cuptiprof.contend())
save("contend-short", cuptiprof.contend(enemy="stream:size=1M", enemy_once=True, repeat=3))
save("contend-difference", cuptiprof.contend(attribution="difference", repeat=3))
save("contend-refused", cuptiprof.contend(enemy="chase:size=0.1L2", attribution="difference", repeat=3))
save("contend-after", cuptiprof.contend(after=True, repeat=3))
save("contend-sweep", cuptiprof.contend(sweep="enemy.size=4M..256M", repeat=3))
