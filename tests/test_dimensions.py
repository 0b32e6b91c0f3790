"""Metrics' units, against the real CUPTI host library."""

import pytest

from cuptiprof.chips import EXAMPLES
from cuptiprof.cupti import abi
from cuptiprof.cupti.host import Chip, find_chip
from cuptiprof.metrics.dimensions import unit_with, units_of
from cuptiprof.metrics.plan import Selection, make_plan

UNITS = {
    "lts__t_sectors.sum": "sector",
    "lts__t_sectors.sum.per_cycle_active": "sector/cycle",
    "lts__t_sector_hit_rate.pct": "percent",
    "lts__t_sector_hit_rate.ratio": "",
    "dram__bytes_read.sum.per_second": "byte/second",
    "dram__bytes_read.sum.pct_of_peak_sustained_elapsed": "percent",
    "sm__warps_active.avg": "cycle*warp",
    "sm__warps_active.avg.per_cycle_active": "warp",
    "sm__cycles_active.avg.per_cycle_elapsed": "",
}


@pytest.mark.parametrize("heeds_suffix", [True, False], ids=["13.0", "as 13.5"])
def test_a_plans_units(monkeypatch, heeds_suffix):
    chip, ask = Chip("GH100"), abi.host_properties
    if not heeds_suffix:
        monkeypatch.setattr(abi, "host_properties", lambda host, name: ask(host, name.split(b".")[0]))
    assert {each.name: each.unit for each in make_plan(chip, Selection(tuple(UNITS))).metrics} == UNITS


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_suffix_gives_the_unit_that_cupti_13_0_does(name):
    chip = find_chip(name)
    described = chip.describe(chip.base_metrics)
    one_of_each = {(described[base].unit, kind): base for base, kind in chip.base_metrics.items()}
    # For a counter whose unit is a quotient, 13.0 gives the likes of "l2_sectorsecond". Those are tested below.
    bases = [base for (unit, kind), base in one_of_each.items() if kind != "counter" or "/" not in unit]
    names = [base + suffix for base in bases for suffix in chip.suffixes(base)]
    assert len(names) > 500
    assert units_of(chip, names) == {name: unit_with(each.unit) for name, each in chip.describe(names).items()}


def test_factors_cancel():
    assert unit_with("bytesysl2_sector/l2_sector", ".sum.per_second") == "byte/second"
    assert unit_with("l2_requestl2_sector/gcc_request", ".sum.per_cycle_active") == "sector/cycle"
    assert unit_with("", ".sum.per_second") == "1/second"
