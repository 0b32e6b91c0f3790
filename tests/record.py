"""Records the counter image and the results in tests/data, on a real GPU: python tests/record.py FOLDER"""

import gzip
import json
import sys
from pathlib import Path
from unittest import mock

import cuptiprof
from cuptiprof.counters import collection

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)


def record_image():
    def keep(chip, data, metrics, count):
        rows = read_ranges(chip, data, metrics, count)
        (folder / "counters.bin.gz").write_bytes(gzip.compress(bytes(data), mtime=0))
        (folder / "counters.json").write_text(json.dumps({"chip": chip.name, "metrics": metrics, "rows": rows}) + "\n")
        return rows

    read_ranges = collection.read_ranges
    with mock.patch.object(collection, "read_ranges", keep):
        cuptiprof.profile("stream:size=16MiB", metrics=["l2.read_hit_pct", "dram__sectors_read.sum"], repeat=2)


record_image()
