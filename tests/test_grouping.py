"""Cooperative launches and clusters."""

import pytest
from support.kinds import parse

import cuptiprof

ARGUMENTS = "(f32[1k], f32[1k], 1k{})"


def launch(file, kernel, shape):
    extra = {"alone": None, "in_any_cluster": ", 4", "maybe_in_cluster": ", 4"}.get(kernel, "")
    return f"{file}:{kernel}<<<{shape}>>>" + ("(null, null)" if extra is None else ARGUMENTS.format(extra))


@pytest.fixture
def built(compiled):
    return lambda kind: compiled(kind, "-arch=sm_90", name="kinds/together")


@pytest.mark.parametrize(
    ("kind", "kernel", "shape", "attributes"),
    [
        ("ptx", "whole_grid", "8,32", {"COOPERATIVE": 1}),
        ("ptx", "whole_grid", "8,32,cooperative=false", None),
        ("ptx", "alone", "8,32", None),
        ("cubin", "whole_grid", "8,32,0,cooperative", {"COOPERATIVE": 1}),
        ("ptx", "in_pairs", "8,32", {"CLUSTER_DIMENSION": (2, 1, 1)}),
        ("cubin", "in_pairs", "8,32", {"CLUSTER_DIMENSION": (2, 1, 1)}),
        (
            "ptx",
            "in_any_cluster",
            "(8,2),32,cluster=(2,2),cooperative",
            {"CLUSTER_DIMENSION": (2, 2, 1), "COOPERATIVE": 1},
        ),
    ],
)
def test_each_launch_has_what_its_kernel_needs(fake, built, kind, kernel, shape, attributes):
    result = cuptiprof.profile(launch(built(kind), kernel, shape), set="time", repeat=1)
    launches = sum(kernel in each.name for each in fake.launches)
    assert launches and fake.launch_attributes == [attributes] * launches * bool(attributes)
    assert result.ranges[0].grids[0].facts.get("cooperative", False) == ("COOPERATIVE" in (attributes or ()))


@pytest.mark.parametrize(
    ("kind", "kernel", "shape", "words"),
    [
        ("ptx", "whole_grid", "4096,1024", "cooperative launch of 4,096 blocks, and 132 SMs hold 264"),
        ("ptx", "whole_grid", "8,32,cooperative=maybe", "cooperative is 'maybe'"),
        ("ptx", "whole_grid", "8,32,cluster=2,cluster=4", "once each"),
        ("cubin", "in_pairs", "7,32", "clusters of (2, 1, 1) do not divide"),
        ("cubin", "in_pairs", "8,32,cluster=4", "requires (2, 1, 1)"),
        ("cubin", "in_any_cluster", "8,32", "cluster=BLOCKS"),
        ("ptx", "in_any_cluster", "8,32", "cluster=BLOCKS"),
        ("ptx", "in_any_cluster", "(8,8),32,cluster=(8,4)", "has 32 blocks"),
    ],
)
def test_a_launch_that_would_trap_or_fail_is_refused(fake, cli, built, kind, kernel, shape, words):
    done = cli("range", launch(built(kind), kernel, shape))
    assert (done.code, [each for each in fake.launches if kernel in each.name]) == (2, [])
    assert words in done.err


def test_a_missing_cluster_is_pointed_out_and_an_old_chip_refuses_one(cli, built, compiled):
    work = launch(built("ptx"), "maybe_in_cluster", "8,32")
    assert "works across a cluster and is given none" in cli("range", work, "--dry-run", "--chip", "GH100").err
    work = f"{compiled('ptx')}:saxpy<<<2,1,cluster=2>>>(null, null, 1, 1)"
    assert "Clusters need sm_90" in cli("range", work, "--dry-run", "--chip", "GA100").err


def test_a_debug_build_is_cooperative_only_if_it_syncs(compiled):
    file = compiled("ptx", "-arch=sm_90", "-G", name="kinds/together")
    assert [parse(launch(file, name, "8,32")).grouping.cooperative for name in ("whole_grid", "alone")] == [True, False]
