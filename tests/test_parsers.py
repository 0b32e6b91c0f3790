"""Property tests and fuzzing: every parser gives a result or one of our errors. CUPTIPROF_FUZZ sets the rounds."""

import os
import random
import re
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.tools import DATA, EXAMPLES, recorded
from support.traces import lengthened

from cuptiprof import Error, files
from cuptiprof.analysis import thresholds
from cuptiprof.analysis.comparison import compare
from cuptiprof.binaries.cubin import read_cubin
from cuptiprof.binaries.ptx import read_ptx
from cuptiprof.binaries.rewrite import tag_loads
from cuptiprof.cupti.host import find_chip
from cuptiprof.export import page, rows
from cuptiprof.metrics import resolve
from cuptiprof.metrics.lists import read_lists
from cuptiprof.metrics.textproto import parse
from cuptiprof.report import comparisons, contents, terminal
from cuptiprof.result import file as result_file
from cuptiprof.result.events import TracedRanges
from cuptiprof.units import parse_number, parse_seconds
from cuptiprof.workloads.points import Workloads

ROUNDS = int(os.environ.get("CUPTIPROF_FUZZ", "300"))
SPLINTERS = [*"()[]{}<>,;:=@#\"'\\.-+*/%^ \n\t\0", "<<<", ">>>", "..", "0", "-1", "1e99", "9" * 30, "L2", "nan", "null"]
SPLINTERS += ["\xb2", "\u0663", "\udcff", "\ufeff", "regex:", "true", "[]", "{}", '"x"']


def mutants(seeds):
    """Each seed with a few of its tokens dropped, repeated, swapped or replaced."""
    generator = random.Random(0)
    split = [re.findall(r"\w+|.", seed, re.DOTALL) for seed in seeds]
    for _ in range(ROUNDS):
        tokens = list(generator.choice(split))
        for _ in range(generator.choice((1, 1, 2, 5))):
            at, others = generator.randrange(len(tokens) + 1), generator.choice((SPLINTERS, tokens or SPLINTERS))
            tokens[at : at + generator.choice((0, 1, 1, 4))] = generator.choices(others, k=generator.randrange(3))
        yield "".join(tokens)


def fuzz(parser, seeds):
    accepted = 0
    for text in mutants(seeds):
        with suppress(Error):
            parser(text)
            accepted += 1
    assert 0 < accepted < ROUNDS, "the mutants should fall on both sides"


@given(st.integers(0, 1 << 20), st.sampled_from("kKmMgG"), st.sampled_from(["", "B", "iB", "b"]), st.booleans())
def test_sizes_are_powers_of_1024(number, prefix, unit, spaced):
    assert parse_number(f"{number}{' ' * spaced}{prefix}{unit}") == number << 10 * (1 + "kmg".index(prefix.lower()))


@given(st.integers(0, 9999), st.integers(1, 9999), st.integers(0, 20))
def test_arithmetic_is_exact(a, b, shift):
    assert parse_number(f"({a}+{b})*{a}/{b}") == Fraction((a + b) * a, b)
    assert parse_number(f"cdiv({a},{b})<<{shift}") == -(-a // b) << shift


@given(st.data(), st.lists(st.text("abs_1", max_size=6).map("lts__{}.sum".format), min_size=1))
def test_any_separators_give_the_same_list(data, names):
    gaps = st.sampled_from([",", ";", " ", "\n", ",\\\n", "', '", " # a, b\n", " [%] ", "\t"])
    assert read_lists(["".join(name + data.draw(gaps) for name in names)], []) == names


@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_a_label_survives_escaping(label):
    escaped = "".join(f"\\{byte:03o}" for byte in label.encode())
    assert parse(f'Metrics {{ Label: "{escaped}" }}', "text").blocks("metrics")[0].text("label") == label


def test_numbers_times_and_paths():
    fuzz(lambda text: parse_number(text, 1 << 20), ["256*1024*1024", "cdiv(768 kB,3)<<2", "0.25L2+1e3", "0x10**2"])
    fuzz(lambda text: parse_seconds(text, "time"), ["1.5e3 us", "5ms", "2"])
    fuzz(files.expand_path, ["~/%h-%p-%q{HOME}-100%%.json"])


def test_metric_lists_and_sections(tmp_path, monkeypatch):
    monkeypatch.setattr(resolve.difflib, "get_close_matches", lambda *_: [])  # slow, and not ours
    chip, saved = find_chip("GH100"), [files.read_text(path) for path in sorted((DATA / "inputs").iterdir())]
    fuzz(
        lambda text: resolve.resolve(chip, [text]), [*saved[1:], "global_hit_rate group:memory__chart L2.read_sectors"]
    )
    (path := tmp_path / "a.section").touch()

    def as_section(text):
        path.write_bytes(text.encode(errors="surrogateescape"))
        resolve.resolve(chip, [], [str(path)])

    options = 'Metrics { Name: "a\\x41" Options { Name: "lts__t_bytes.sum" Filter { Items: [{ MinArch: CC_80 }] } } }'
    fuzz(as_section, [saved[0], options])


def test_workloads_and_sweeps(compiled, monkeypatch):
    monkeypatch.chdir((ptx := compiled("ptx")).parent)
    seeds = [
        "big=chase:size=0.25L2,sms=32,stride=64,l1=on",
        f"{ptx.name}:saxpy<<<(8,8),dim3(32,4),1024>>>(f32[1M]=random, y:bf16[1M]=1.5, 2.0f, i32=-7)",
        f"{ptx.name}:by_value<<<1,1>>>((x:f32[4], (4), f64=0.5), x)",
    ]
    fuzz(lambda text: Workloads(text).points(None), seeds)
    swept = ["a=stream:size={cdiv(n,2)*32},reps={n}"]
    fuzz(lambda text: Workloads(swept, text.split(" ")).points(None), ["n=1..9+4 a.blocks=1..4", "n=2,3 l1=on,off"])
    fuzz(lambda text: Workloads(text, "n=2,3").points(None), swept)


def test_ptx_and_cubins(compiled):
    def read(text):
        program = read_ptx(text, "k.ptx")
        tag_loads(program.image.decode())
        str(program.find(None))

    fuzz(read, [(DATA / "triton.ptx").read_text()[:1200] + "}", (DATA / "numba.ptx").read_text()])
    cubin, generator = compiled("cubin", "-arch=sm_90").read_bytes(), random.Random(0)
    for _ in range(ROUNDS):
        damaged = bytearray(cubin[: generator.choice((None, None, generator.randrange(64, len(cubin))))])
        for _ in range(40):
            damaged[generator.randrange(len(damaged))] = generator.choice((0, 255, generator.randrange(256)))
        with suppress(Error):
            [str(kernel) for kernel in read_cubin(bytes(damaged), "k.cubin").kernels]


@pytest.mark.parametrize("name", ["contend-after", "contend-difference", "verify-cold", "sweep", "timeline"])
def test_a_damaged_result_is_refused_or_shown(name):
    def show(text):
        result = result_file.loads(text)
        terminal.to_text(contents.describe(result))
        rows.to_csv(result.rows())
        page.to_page({"damaged": result, "whole": whole})
        terminal.to_text(comparisons.describe(compare(whole, result), [], result, full=True))

    whole = recorded(name) if name != "timeline" else result_file.load(EXAMPLES / "timeline.json")
    fuzz(show, [result_file.dumps(whole)])


def test_a_damaged_trace_is_refused_or_shown():
    def show(text):
        result = result_file.loads(text)
        for by in ("kernel", "range", "launch"):
            terminal.to_text(contents.describe(result, by=by))
        page.to_page({"damaged": result})
        compare(result, result, by="kernel")

    trace = lengthened(recorded("training-trace"), 12)
    events = replace(trace.events, kernels=tuple(each._replace(symbol="k") for each in trace.events.kernels))
    fuzz(show, [result_file.dumps(replace(trace, ranges=TracedRanges((), events)))])


def test_limits():
    changes = compare(recorded("copy"), recorded("stream")).changes + compare(*[recorded("copy")] * 2).changes
    seeds = ["dram.read_bytes>+5%", "c*:time >= +20us", "copy:l2.read_hit_pct<-3", "dram.*>+1.5MiB"]
    fuzz(lambda text: thresholds.check(thresholds.parse_threshold(text), changes), seeds)
