"""`timeline --duration` against loads whose rates are known."""

import signal
import subprocess
import time
from itertools import pairwise

import pytest
from pytest import approx
from support import load
from support.tools import COMMAND

import cuptiprof
from cuptiprof.formulas import DRAM_SHARES, SM_ACTIVITY, TENSOR_SHARES

CLOCK = "sm__cycles_elapsed.avg.per_second"
BF16_FLOPS_A_CYCLE = {90: 4096}  # of an SM


def test_it_reads_another_process_within_two_percent_and_saves_on_ctrl_c(device, tmp_path):
    with load.running() as steps:
        began = time.time()
        rows, start, end = load.watch("1500ms", "--interval", "10ms")
        assert began < start < end < time.time()
        command = [*COMMAND, "timeline", "--duration", "1h", "-o", tmp_path / "r.json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as watching:
            assert all(watching.stdout.readline() for _ in range(4))
            watching.send_signal(signal.SIGINT)
            watching.communicate(timeout=20)
    rate = steps.bytes_per_second(start, end)
    assert len(rows) == approx(150, abs=1)
    assert all(int(second["start_ns"]) == approx(int(first["end_ns"]), abs=1000) for first, second in pairwise(rows))
    assert sum(float(row["dram.read_bytes"]) for row in rows) / (end - start) == approx(rate, rel=0.02)
    share = sum(float(row[DRAM_SHARES[0]]) for row in rows) / len(rows)
    assert share == approx(100 * rate / device.dram_bytes_per_second, rel=0.02)

    saved = cuptiprof.load(tmp_path / "r.json")
    assert (watching.returncode, saved.complete) == (130, False)
    assert saved.ranges[0][SM_ACTIVITY].median > 90
    assert saved.ranges[0][TENSOR_SHARES[0]].median == 0


@pytest.mark.frameworks
def test_tensor_activity_is_a_gemms_share_of_the_dense_peak(torch, device):
    if device.architecture not in BF16_FLOPS_A_CYCLE:
        pytest.skip("this chip's peak is not known here")
    left, right = torch.randn(2, 16384, 16384, device="cuda", dtype=torch.bfloat16)
    out = left @ right

    def launch_once(done, total):
        if not launched:
            launched.append(done)
            for _ in range(20):
                torch.matmul(left, right, out=out)

    launched = []
    torch.cuda.synchronize()
    series = cuptiprof.timeline(
        duration=1.5, interval="1ms", metrics=[TENSOR_SHARES[0], CLOCK], progress=launch_once
    ).timeline
    columns = (series.metrics[TENSOR_SHARES[0]].samples, series.metrics[CLOCK].samples, series.start_ns, series.end_ns)
    cycles = sum(share / 100 * clock * (end - start) / 1e9 for share, clock, start, end in zip(*columns, strict=True))
    assert cycles * device.sm_count * BF16_FLOPS_A_CYCLE[device.architecture] == approx(20 * 2 * 16384**3, rel=0.02)
