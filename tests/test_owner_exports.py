"""Modules and ops in the page's flame graph and in the trace."""

import html
import json
import re
from collections import defaultdict
from dataclasses import replace

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support.launches import H200, by_kernel, launch

from cuptiprof.export.page import to_page
from cuptiprof.export.trace import to_trace
from cuptiprof.result import Result
from cuptiprof.result.events import Events, Kernel, Origin, Table, TracedRanges
from cuptiprof.result.owners import BACKWARD, OPTIMIZER, Owner, Place
from cuptiprof.result.settings import RangeSettings
from cuptiprof.result.tables import ACTIVITY, CALL, COPY, FILL, SPANS, Label

LINE = Place("/home/me/train.py", 7)
SETTINGS = {"per_kernel": True, "sets": ["sampled"], "all_launches": True}


def owner(op, module=None, **more):
    return Owner(op, module, module and re.sub(r"\d+", "*", module), **{"place": LINE, **more})


# A kernel, its time in us and its owner. They add up to 1,000 us.
STEP = [
    ("gemm", 100, owner("mm", "Net.layers.0.up")),
    ("act", 50, owner("gelu", "Net.layers.0")),
    ("gemm", 100, owner("mm", "Net.layers.1.up")),
    ("act", 50, owner("gelu", "Net.layers.1")),
    ("own", 80, owner(None, "Net")),
    ("total", 20, owner("sum")),
    ("gemm_back", 150, owner("mm", "Net.layers.1.up", stage=BACKWARD)),
    ("gemm_back", 150, owner("mm", "Net.layers.1.up", stage=BACKWARD)),
    ("adam", 260, owner("_foreach_add_", stage=OPTIMIZER)),
    ("unheard", 40, None),
]


def traced(launches, spans=()):
    """A launch is (kernel, start, time, owner, stream), and a span (kind, name, start, time, owner, lane). In us."""
    kernels, labels, owners = Table(), Table(), Table()
    owners.number(None)
    activity, others = numpy.zeros(len(launches), ACTIVITY), numpy.zeros(len(spans), SPANS)
    for row, (name, start, time, whose, stream) in zip(activity, launches, strict=True):
        row["kernel"], row["stream"] = kernels.number(Kernel(name, (1, 1, 1), (32, 1, 1), 16, 0, 0)), stream
        row["start_ns"], row["duration_ns"], row["owner"] = 1000 * start, 1000 * time, owners.number(whose)
    activity["correlation"], activity["busy_ns"] = numpy.arange(len(launches)) + 1, activity["duration_ns"]
    for row, (kind, name, start, time, whose, lane) in zip(others, spans, strict=True):
        row["label"], row["lane"] = labels.number(Label(kind, name, None)), lane
        row["start_ns"], row["duration_ns"], row["owner"] = 1000 * start, 1000 * time, owners.number(whose)
    origins = (Origin(settings=RangeSettings(all_launches=True)),)
    events = Events(activity, tuple(kernels), ((),), origins, tuple(labels), others, owners=tuple(owners)[1:])
    return Result("run", TracedRanges((), events), H200, SETTINGS)


def sampled(step=STEP, steps=30):
    """With 1 us between launches."""
    starts = numpy.cumsum([0, *(time + 1 for _, time, _ in step * steps)])
    return traced([(name, at, time, whose, 7) for at, (name, time, whose) in zip(starts, step * steps, strict=False)])


def exact(step=STEP):
    return by_kernel([launch(name, 1000 * time, owner=whose) for name, time, whose in step])


def boxes(page):
    """By path: the depth, the left edge, the width, the ends of the two stripes and the rest of the hover text."""
    levels = page.split('<div class="flame">')[1].split("</figure>")[0].split("\n")
    pattern = r'style="left:(.*?)%;width:(.*?)%;--f:(.*?)%;--b:(.*?)%" title="(.*?)&#10;(.*?)"'
    return {
        html.unescape(path): (depth, *map(float, numbers), html.unescape(text))
        for depth, level in enumerate(levels)
        for *numbers, path, text in re.findall(pattern, level)
    }


@pytest.mark.parametrize("make", [sampled, exact])
def test_a_box_has_the_time_of_all_inside_it_and_ops_are_the_leaves(make):
    found = {path: each[:5] for path, each in boxes(to_page({"r": make()})).items()}
    assert found == {
        "Net": (0, 0, 68, 56, 100),
        "Net.layers": (1, 0, 60, 50, 100),
        "Net.layers.*": (2, 0, 60, 50, 100),
        "Net.layers.*.up": (3, 0, 50, 40, 100),
        "Net.layers.*.up: mm": (4, 0, 50, 40, 100),
        "Net.layers.*: gelu": (3, 50, 10, 100, 100),
        "Net: own": (1, 60, 8, 100, 100),
        "optimizer": (0, 68, 26, 0, 0),
        "optimizer: _foreach_add_": (1, 68, 26, 0, 0),
        "(no stack was taken)": (0, 94, 4, 0, 0),
        "(no stack was taken): unheard": (1, 94, 4, 0, 0),
        "(outside any module)": (0, 98, 2, 100, 100),
        "(outside any module): sum": (1, 98, 2, 100, 100),
    }


@pytest.mark.parametrize(("make", "each"), [(sampled, " a step"), (exact, "")])
def test_a_boxs_hover_text_has_its_time_and_its_shares(make, each):
    text = boxes(to_page({"r": make()}))["Net.layers.*.up"][-1]
    assert text == f"500 us{each}, 50.0% of the kernels' time\nbackward: 300 us{each}, 60.0% of it"


def test_a_modules_leaves_add_up_to_its_row():
    result = sampled([*STEP, ("lost", 70, owner("mul", stage=BACKWARD, place=None))])
    own = defaultdict(float)
    for path, (_, _, width, *_) in boxes(to_page({"r": result})).items():
        if ": " in path:
            own[path.partition(": ")[0]] += width
    assert own == approx({row.name: row.share_pct for row in result.by_module()}, abs=0.01)


@pytest.mark.parametrize("make", [sampled, exact])
def test_the_page_has_the_tables_of_owners_and_escapes_their_text(make):
    hostile = '"><script>\x1b'
    page = to_page({"r": make([*STEP, ("k", 500, owner(hostile, f"Net.{hostile}", place=Place(hostile, 3)))])})
    assert re.findall(r"<h3>By (\w+)</h3>", page) == ["module", "op", "line"]
    assert ("<script" in page, "\x1b" in page, "train.py:7" in page, "layers.1.up" in page) == (
        False,
        False,
        True,
        True,
    )
    assert page.count("<h2>") == len(set(re.findall("<h2>.*</h2>", page)))


def test_a_program_with_lines_alone_gets_their_table_and_no_flame_graph_or_scopes():
    result = sampled([(name, time, owner(None)) for name, time, _ in STEP])
    page = to_page({"r": result})
    assert (re.findall(r"<h3>By (\w+)</h3>", page), 'class="flame"' in page) == (["line"], False)
    assert set(tracks(result)) == {"steps", "stream 7"}
    assert "By module" not in to_page({"r": sampled([(name, time, None) for name, time, _ in STEP])})


def test_the_advice_leads_the_page_with_its_lines_attached():
    passes = [(f"pass{at}", 200, owner(f"_foreach_op{at}_", stage=OPTIMIZER)) for at in range(8)]
    result = sampled([*STEP, *passes])
    first = to_page({"r": result}).split("<section>")[1]
    assert first.startswith("<h2>What to change")
    assert f'{html.escape(result.advice[0].message)}</p>\n<pre class="scroll attached">   train.py:7' in first


def tracks(result):
    events = json.loads(to_trace({"r": result}))["traceEvents"]
    names = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    return {name: [each for each in events if each["ph"] == "X" and each["tid"] == tid] for tid, name in names.items()}


def times(slices):
    return [(each["name"], each["ts"], each["ts"] + each["dur"]) for each in slices]


def test_scopes_reach_over_the_consecutive_kernels_that_share_them():
    slices = tracks(sampled(steps=1))["stream 7, modules and ops"]
    assert times(slices) == [
        *[("forward", 0, 405), ("backward", 406, 707), ("optimizer", 708, 968)],
        *[("Net", 0, 384), ("sum", 385, 405), ("Net", 406, 707), ("_foreach_add_", 708, 968)],
        *[("layers", 0, 303), ("layers", 406, 707)],
        *[("layers.0", 0, 151), ("layers.1", 152, 303), ("layers.1", 406, 707)],
        *[("up", 0, 100), ("gelu", 101, 151), ("up", 152, 252), ("gelu", 253, 303), ("up", 406, 707)],
        *[("mm", 0, 100), ("mm", 152, 252), ("mm", 406, 707)],
    ]
    assert [each["cat"] for each in slices[2:5]] == ["stage", "module", "op"]


def test_a_scope_ends_with_its_step():
    found = tracks(sampled(STEP[:5]))
    starts = {each["ts"] for each in found["stream 7, modules and ops"] if each["name"] == "forward"}
    assert len(found["steps"]) > 5 and {each["ts"] for each in found["steps"]} <= starts


def test_kernels_copies_and_calls_have_their_owners_and_only_an_owned_copy_is_in_a_scope():
    fused = owner("fused add", "Net", library=Place("/lib/norm.py", 66), nodes=("add_1", "mul"))
    spans = [
        (FILL, "fill", 11, 2, None, 7),
        (COPY, "device to host", 40, 5, owner("item"), 7),
        (CALL, "cuStreamSynchronize", 30, 20, owner("item"), 1),
    ]
    found = tracks(traced([("k", 0, 10, fused, 7), ("k", 20, 10, fused, 7), ("k", 60, 5, None, 7)], spans))
    shape, item = {"grid": [1, 1, 1], "block": [32, 1, 1]}, {"op": "item", "line": "train.py:7"}
    own = {"op": "fused add", "module": "Net", "line": "train.py:7", "library": "norm.py:66", "nodes": "add_1, mul"}
    assert [each["args"] for each in found["stream 7"]] == [shape | own, {}, shape | own, item, shape]
    assert [each["args"] for each in found["host thread 1"]] == [item]
    scopes = [("forward", 0, 45), ("Net", 0, 30), ("item", 40, 45), ("fused add", 0, 30)]
    assert times(found["stream 7, modules and ops"]) == scopes


def test_each_stream_has_scopes_of_its_own():
    left, right = owner("mm", "Left"), owner("mm", "Right")
    found = tracks(traced([("k", 0, 10, left, 1), ("k", 5, 10, right, 2), ("k", 12, 10, left, 1)]))
    assert times(found["stream 1, modules and ops"])[1] == ("Left", 0, 22)
    assert times(found["stream 2, modules and ops"])[1] == ("Right", 5, 15)


OWNERS = st.sampled_from([whose for *_, whose in STEP] + [replace(STEP[0][2], op="add")])


@given(st.lists(st.tuples(st.just("k"), st.integers(0, 40), st.integers(0, 20), OWNERS, st.integers(1, 2)), min_size=1))
def test_no_slice_partly_overlaps_another_on_its_track(launches):
    for slices in tracks(traced(launches)).values():
        spans = times(slices)
        assert all(start <= end for _, start, end in spans)
        assert not [(one, other) for one in spans for other in spans if one[1] < other[1] < one[2] < other[2]]
