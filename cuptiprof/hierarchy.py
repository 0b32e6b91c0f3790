"""The rows of the memory report, and the counters behind each. The sets collect them; the report reads them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

COLUMNS = {
    "requests": "{unit}__t_requests{row}.sum",
    "sectors": "{unit}__t_sectors{row}.sum",
    "hits": "{unit}__t_sectors{row}_lookup_hit.sum",
    "misses": "{unit}__t_sectors{row}_lookup_miss.sum",
}


@dataclass(frozen=True)
class Level:
    """One cache, and the rows of its table."""

    name: str
    unit: str
    rows: Mapping[str, tuple[str, ...]]  # each is the sum of these parts; the first holds the reads
    other: str  # what is left of the total
    read_hit_rate: str  # the portable metric

    @property
    def headline(self) -> str:
        """The hit rate that Nsight Compute leads with."""
        return f"{self.unit}__t_sector_hit_rate.pct"

    def counter(self, column: str, part: str = "") -> str:
        """With no part, the hardware's own total."""
        return COLUMNS[column].format(unit=self.unit, row=part)

    def counters(self) -> Iterator[str]:
        parts = ["", *(part for row in self.rows.values() for part in row)]
        # CUPTI fills passes in the order given, and this order needs the fewest.
        yield from (self.counter(column, part) for part in parts for column in ("sectors", "hits", "misses"))
        yield from (self.counter("requests", part) for part in parts)


L1 = Level(
    "L1",
    "l1tex",
    {
        "global loads": ("_pipe_lsu_mem_global_op_ld",),
        "global stores": ("_pipe_lsu_mem_global_op_st",),
        "atomics": ("_pipe_lsu_mem_global_op_atom", "_pipe_lsu_mem_global_op_red"),
        "local loads": ("_pipe_lsu_mem_local_op_ld",),
        "local stores": ("_pipe_lsu_mem_local_op_st",),
        "textures": ("_pipe_tex",),  # and surfaces
    },
    "distributed shared memory",
    "l1.load_hit_pct",
)
L2 = Level(
    "L2",
    "lts",
    {
        "SM reads": ("_srcunit_tex_op_read",),
        "SM writes": ("_srcunit_tex_op_write",),
        "SM atomics": ("_srcunit_tex_op_atom", "_srcunit_tex_op_red"),
        "fabric": ("_srcunit_ltcfabric",),
    },
    "copies, instruction and constant fetches",
    "l2.read_hit_pct",
)
