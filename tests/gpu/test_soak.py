"""Many profiles in one process. CUPTIPROF_SOAK sets how many."""

import gc
import os
import sys
import time
from pathlib import Path

import pytest
from support.tools import MIB

import cuptiprof
from cuptiprof.formulas import SM_READS


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.slow
def test_memory_stays_flat_and_no_process_starts(host):
    started, count = [], int(os.environ.get("CUPTIPROF_SOAK", "200"))
    spawning = ("subprocess.Popen", "os.fork", "os.posix_spawn", "os.exec", "os.system")
    sys.addaudithook(lambda event, arguments: started.append(event) if event in spawning else None)
    began = time.monotonic()
    for number in range(count):
        [measured] = cuptiprof.profile(lambda: host.read(16 * MIB), metrics=SM_READS, repeat=1)
        assert measured[SM_READS].median == 524_288
        if number == 10:
            host_before, device_before = resident_bytes(), host.gpu.free_bytes()
        if number % 100 == 99:
            print(f"{number + 1} profiles, {time.monotonic() - began:.1f} s", flush=True)
    growth = (resident_bytes() - host_before) / MIB, (device_before - host.gpu.free_bytes()) / MIB
    print(f"{count} profiles: host and device memory grew by {growth} MiB")
    assert max(growth) < 16
    assert not started
