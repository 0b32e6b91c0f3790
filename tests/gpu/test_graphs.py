"""The kernels inside CUDA graphs. `measure` checks that each program prints what it does by itself."""

import pytest
from pytest import approx
from support.tools import codes, mebibytes, ncu

from cuptiprof.formulas import L1_LOADS, SM_READ_HITS, SM_READS, SM_WRITES

TWO_PASSES = f"{SM_READS},{SM_READ_HITS}"
OPEN = "graphs captured child updated"
KERNELS = ["add", "scale", "clustered", "add", "add", "add", "add"]


@pytest.mark.parametrize(
    ("options", "metrics", "runs"),
    [("", SM_READS, 1), ("", TWO_PASSES, 1), ("--replay application", TWO_PASSES, 2)],
    ids=["once", "replayed", "run again"],
)
def test_each_kernel_of_a_graph_has_its_own_counts(measure, options, metrics, runs):
    result = measure(options, OPEN, metrics=metrics, runs=runs)
    assert [each.name for each in result] == KERNELS
    assert mebibytes(result) == [8, 4, 8, 8, 8, 8, 8]
    assert all(2000 < each.time_ns.median < 100_000 for each in result)


def test_they_are_ncus(measure, built):
    sectors = [L1_LOADS, SM_READS, SM_WRITES]
    result = measure("", "graphs captured", metrics=",".join(sectors))
    rows = ncu(sectors, [built / "graphs", "captured"])
    theirs = {row["Kernel Name"].partition("(")[0]: approx([row[name] for name in sectors], rel=0.01) for row in rows}
    assert {each.name: [each[name].median for name in sectors] for each in result} == theirs


def test_a_filter_sees_inside(measure):
    assert mebibytes(measure("-k scale", OPEN, metrics=TWO_PASSES)) == [4]


def test_changed_nodes_and_calls_of_the_host_are_followed(measure):
    result = measure("", "graphs switched set swapped host", metrics=TWO_PASSES)
    assert (mebibytes(result), {each.name for each in result}) == ([8, 4, 8, 8, 8, 8, 8], {"add"})


def test_a_graph_that_allocates_is_whole_and_its_kernels_are_timed(measure):
    result = measure("", "graphs child allocating child")
    assert mebibytes(result) == [8, 8, 16, 8, 8]
    whole = [each for each in result if "whole-graph" in codes(each)]
    assert [[grid.name for grid in each.grids[1:]] for each in whole] == [["add", "add #2"]]
    assert [(row.name, row.launches, row.launches_without_time) for row in result.by_kernel()] == [("add", 6, 0)]


def test_times_alone_leave_graphs_as_they_are(measure):
    result = measure("--set time", "graphs captured host", metrics=None)
    assert sorted(each.name for each in result) == ["add", "add", "add", "clustered", "scale"]
