"""The line table of real cubins, against CUPTI's own reading of it."""

import ctypes
import random

import pytest
from support.tools import marked_line

from cuptiprof.binaries.elf import Elf
from cuptiprof.binaries.lines import LineTable
from cuptiprof.cupti import abi

Lookup = abi.struct(
    "Lookup", size=abi.size, cubin=abi.text, function=abi.text, cubin_size=abi.size, line=abi.u32, offset=abi.u64,
    file=abi.text, folder=abi.text,
)  # fmt: skip


def offsets(cubin, kernel):
    return range(0, len(Elf(memoryview(cubin)).section(f".text.{kernel}")), 16)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("kernel", ["tiled", "plain", "calls"])
def test_the_innermost_line_is_cuptis(compiled, architecture, kernel):
    cubin = compiled("cubin", "-lineinfo", f"-arch={architecture}", name="lines").read_bytes()
    table = LineTable(cubin)
    for offset in offsets(cubin, kernel)[:32]:
        theirs = Lookup(ctypes.sizeof(Lookup), cubin, kernel.encode(), len(cubin), 0, offset)
        abi.call("cuptiGetSassToSourceCorrelation", ctypes.byref(theirs))
        ours = table.frames(kernel, offset)[0]
        assert (ours.file.rpartition("/")[2], ours.line) == (theirs.file.decode(), theirs.line)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
def test_inlined_code_leads_back_to_its_calls(compiled, architecture):
    cubin = compiled("cubin", "-lineinfo", f"-arch={architecture}", name="lines").read_bytes()
    table = LineTable(cubin)
    chains = {
        kernel: {tuple(frame.line for frame in table.frames(kernel, at)) for at in offsets(cubin, kernel)}
        for kernel in ("tiled", "plain")
    }
    assert (marked_line("tile load"), marked_line("tiled call")) in chains["tiled"]
    assert [chain[1:] for chain in chains["plain"] if len(chain) > 1] == [(marked_line("intrinsic"),)]


def test_a_cubin_without_a_table_or_a_function_has_no_lines(compiled):
    assert LineTable(compiled("cubin", "-arch=sm_90", name="lines").read_bytes()).frames("naive", 16) == ()
    assert LineTable(compiled("cubin", "-lineinfo", "-arch=sm_90", name="lines").read_bytes()).frames("nil", 0) == ()
    assert LineTable(b"").frames("naive", 16) == ()


def test_a_damaged_table_raises_nothing(compiled):
    cubin = compiled("cubin", "-lineinfo", "-arch=sm_90", name="lines").read_bytes()
    table = Elf(memoryview(cubin)).section(".debug_line")
    start, chance, lines = cubin.index(table), random.Random(0), set()
    for _ in range(300):
        damaged = bytearray(cubin)
        damaged[start + chance.randrange(len(table))] = chance.randrange(256)
        lines.add(LineTable(bytes(damaged)).frames("naive", 64))
    assert LineTable(cubin).frames("naive", 64) in lines
    assert () in lines
