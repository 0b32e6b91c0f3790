"""Rewrites a built-in kernel so that it outlasts its victim."""

from __future__ import annotations

from cuptiprof.workloads.kernels import source

_PARAMETERS = ".param .u64 enemy_state, .param .u64 enemy_flags, .param .u64 enemy_cap,"
_ARRIVE = """.reg .u64 %state, %flags, %cap, %deadline;
    .reg .u32 %again;
    ld.param.u64 %state, [enemy_state];
    ld.param.u64 %flags, [enemy_flags];
    ld.param.u64 %cap, [enemy_cap];
    call (%deadline), cuptiprof_arrive, (%state, %flags, %cap);"""
_STAY = """@%more bra LAP;
    call (%again), cuptiprof_stay, (%state, %flags, %deadline, %lap);
    setp.ne.u32 %more, %again, 0;"""


def as_enemy(ptx: str, kind: str) -> str:
    """A built-in with enemy.ptx spliced in. The kernel is `KIND_enemy`, with three more parameters in front."""
    functions = source("enemy").partition(".address_size 64")[2].replace(".visible ", "")
    return (
        ptx.replace(f".visible .entry {kind}(", f"{functions}\n.visible .entry {kind}_enemy({_PARAMETERS}")
        .replace("// enemy: arrive", _ARRIVE)
        .replace("// enemy: stay", _STAY)
    )
