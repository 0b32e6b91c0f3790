"""Rewritten PTX must assemble, with a tag on every global load that has no eviction policy of its own."""

import re
import subprocess

import pytest
from support.tools import tool

from cuptiprof.binaries.ptx import read_ptx
from cuptiprof.binaries.rewrite import tag_loads
from cuptiprof.workloads.enemy import as_enemy
from cuptiprof.workloads.kernels import source

LOADS = """.version 7.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 p) {
  .reg .b64 %a; .reg .b32 %r<4>; .reg .pred %p; .shared .align 16 .b8 tile[16];
  ld.param.u64 %a, [p];
  ld.global.nc.v4.b32 {%r0, %r1, %r2, %r3}, [%a+16];
L: @!%p ld.global.cs.b32 { %r0 }, [ %a + 0 ];
  ld.relaxed.gpu.global.u32 %r1,
      [%a];
  cp.async.cg.shared.global [tile], [%a], 16, %r1;
  ld.volatile.global.u32 %r2, [%a];
  ld.shared.u32 %r3, [tile];
  ret;
}
"""


def assemble(text, architecture, folder):
    (folder / "k.ptx").write_text(text)
    command = [tool("ptxas"), f"-arch={architecture}", folder / "k.ptx", "-o", folder / "k.cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("kind", ["stream", "write", "copy", "stride", "chase", "increment", "paced", "spin"])
def test_builtin_enemies(kind, tmp_path):
    assemble(as_enemy(source(kind), kind), "sm_75", tmp_path)
    tagged = as_enemy(tag_loads(source(kind)), kind)
    assemble(tagged, "sm_90", tmp_path)
    assert tagged.count("L2::cache_hint") == source(kind).count("ld.global")
    assert tagged.count("call (") == source(kind).count("call (") + 2


@pytest.mark.parametrize("flags", [(), ("-arch=sm_90a", "-lineinfo")])
def test_nvcc_output(compiled, flags, tmp_path):
    tagged = tag_loads(read_ptx(compiled("ptx", *flags).read_text(), "plain.ptx").image.decode())
    assemble(tagged, "sm_90a", tmp_path)
    assert len(re.findall(r"ld\.global\S*L2::cache_hint", tagged)) == len(re.findall(r"ld\.global(?!\.cs)", tagged)) > 0


def test_forms_of_load(tmp_path):
    tagged = tag_loads(LOADS)
    assemble(tagged, "sm_80", tmp_path)
    assert tagged.count("L2::cache_hint") == 3
    assert re.findall(r"ld\S*\.(?:cs|lu)\.\S*", tagged) == re.findall(r"ld\S*\.(?:cs|lu)\.\S*", LOADS) != []
    assert tag_loads(tagged) == tagged
