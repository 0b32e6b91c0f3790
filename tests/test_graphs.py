"""By kernel, a CUDA graph is launched node by node where that is the same work, and else measured whole."""

import pytest
from support.scripts import HITS, SECTORS, sectors
from support.tools import MIB, codes

import cuptiprof

GRAPH = """
data = FAKE.array(4096)
def graph(kind="KERNEL", scale=1):
    def work(stream):
        data.read(stream, 32 * scale, "first")
        data.read(stream, 64 * scale, "second", kind=kind)
    return FAKE.graph_of(work)
"""


def names(result):
    return [each.name for each in result]


@pytest.mark.parametrize(
    ("options", "metrics", "runs"),
    [([], SECTORS, 1), ([], f"{SECTORS},{HITS}", 2), (["--replay", "application"], f"{SECTORS},{HITS}", 2)],
)
def test_each_kernel_has_its_own_counts(fake, measure, options, metrics, runs):
    result = measure(GRAPH + "FAKE.launch_graph(graph())", *options, metrics=metrics)
    assert (names(result), sectors(result)) == (["first", "second"], [1, 2])
    assert (fake.launched.count("second"), codes(result) & {"whole-graph"}) == (runs, set())


def test_nodes_run_after_those_that_they_depend_on(fake, measure):
    nodes = "FAKE.launch('c', s, after=[2]), FAKE.launch('a', s, after=[]), FAKE.launch('b', s, after=[1])"
    assert names(measure(f"FAKE.launch_graph(FAKE.graph_of(lambda s: ({nodes})))")) == ["a", "b", "c"]


def test_a_filter_picks_inside_and_the_rest_still_runs(fake, measure):
    result = measure(GRAPH + "FAKE.launch_graph(graph())", "-k", "second")
    assert (sectors(result), fake.launched.count("first")) == ([2], 1)


def test_a_graph_with_nothing_to_pick_runs_as_a_graph(fake, measure):
    result = measure(GRAPH + "g = graph(); read(4); FAKE.launch_graph(g); read(8)", "-k", "read")
    assert (sectors(result), [each.name for each in fake.launches if each.in_graph]) == ([4, 8], ["first", "second"])


def test_an_updated_graph_runs_its_new_nodes(measure):
    code = "g = graph(); FAKE.launch_graph(g); FAKE.update_graph(g, graph(scale=10)); FAKE.launch_graph(g)"
    assert sectors(measure(GRAPH + code)) == [1, 2, 10, 20]


def test_a_node_runs_as_it_was_last_set_and_not_while_it_is_off(measure):
    changes = "FAKE.set_node(g, 1, graph(scale=7))", "FAKE.switch_node(g, 0, False)", "FAKE.switch_node(g, 0, True)"
    code = "g = graph(); FAKE.launch_graph(g)" + "".join(f"; {each}; FAKE.launch_graph(g)" for each in changes)
    assert sectors(measure(GRAPH + code)) == [1, 2, 1, 7, 7, 1, 7]


def test_a_call_of_the_host_is_made_once_after_the_last_replay_before_it(fake, measure):
    result = measure(GRAPH + "FAKE.launch_graph(graph('HOST')); read(4)", metrics=f"{SECTORS},{HITS}")
    story = [word for word in fake.story if word in ("first", "host", "read")]
    assert (sectors(result), story) == ([1, 4], ["first", "first", "host", "read", "read"])


@pytest.mark.parametrize(
    ("making", "why"),
    [
        ("g = graph('MEM_ALLOC')", "allocates or frees"),
        ("g = graph('CONDITIONAL')", "has conditions"),
        ("g = graph('WAIT_EVENT')", "work outside it"),
        ("g = graph(); FAKE.program_calls('cuGraphExecKernelNodeSetParams_v2', g, 99)", "had a node changed"),
        ("g = graph(); FAKE.switch_node(g, 0, False); FAKE.update_graph(g, graph())", "had a node changed"),
        ("g = graph(); FAKE.obeys_replacements = False", "on this driver"),
    ],
)
def test_other_graphs_are_whole_and_their_kernels_have_times(fake, measure, making, why):
    result = measure(f"{GRAPH}{making}; read(4); FAKE.launch_graph(g); read(8)")
    assert (names(result), sectors(result), fake.launched.count("first")) == (
        ["read", "graph launch", "read"],
        [4, 3, 8],
        1,
    )
    assert any(why in each.message for each in result.findings if each.code == "whole-graph")
    rows = {row.name: (row.launches, row.time_ns > 0) for row in result.by_kernel()}
    assert rows == {"read": (2, True), "first": (1, True), "second": (1, True)}


def test_a_filter_that_cannot_see_inside_says_so(measure):
    result = measure(GRAPH + "read(4); FAKE.launch_graph(graph('CONDITIONAL'))", "-k", "read|second")
    assert (sectors(result), "cannot see its kernels" in result.omissions[0].message) == ([4], True)


def test_a_step_that_is_a_graph(fake, measure):
    code = "g = graph()\nfor _ in range(5):\n    push('step'); FAKE.launch_graph(g); pop()"
    result = measure(GRAPH + code, "--step", "step", metrics=f"{SECTORS},{HITS}")
    assert (sectors(result), fake.launched.count("second")) == ([1, 2], 5)
    assert all("idle_ns" in each.evidence and each[HITS].median == 100 for each in result)


def test_a_profiler_knows_the_graphs_made_while_it_is_open_and_frees_them(fake):
    data = fake.array(MIB)
    early = fake.graph_of(data.read)
    with cuptiprof.Profiler(per_kernel=True, metrics=SECTORS, repeat=1) as prof:
        late = fake.graph_of(data.read)
        with prof.range("step"):
            fake.launch_graph(late)
            fake.launch_graph(early)
    assert names(prof.result) == ["read", "graph launch"]
    assert "cuGraphDestroy of a copy" not in fake.live
