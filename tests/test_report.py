"""`report`: tables, CSV, pages and plots from saved results."""

import csv
import io
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from support.launches import by_kernel, dram, grid, launch, table_rows
from support.tools import DATA, EXAMPLES, recorded, run_python, words

import cuptiprof
from cuptiprof.hierarchy import L2
from cuptiprof.result import Finding, Grid, Samples

RECORDED = sorted(path.name.removesuffix(".json.gz") for path in DATA.glob("*.json.gz"))
HOSTILE = '=1+1<script>alert("x")</script>[bold]\x1b[31m$\\frac$\u202e\n'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text, self.source = set(), set(), "", path.read_text()
        self.feed(self.source)
        self.sections = re.findall("<h2>(.*?)</h2>", self.source)
        self.bars = re.findall('"row-name"><span>(.*?)</span><b>(.*?)</b>', self.source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data + " "


def whole(*ranges, **options):
    """A result of ranges that were measured whole."""
    return by_kernel(ranges, per_kernel=False, **options)


@pytest.fixture
def page(cli, tmp_path):
    def make(*files):
        done = cli("report", *files, "--html", tmp_path / "page.html")
        assert (done.code, done.out) == (0, ""), done.err
        return Page(tmp_path / "page.html")

    return make


@pytest.fixture
def saved(tmp_path):
    def save(result):
        result.save(tmp_path / "saved.json")
        return tmp_path / "saved.json"

    return save


@pytest.mark.parametrize("command", ["range", "contend", "timeline"])
@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_a_report_equals_the_live_output(fake, cli, tmp_path, command, form):
    live = cli(command, "--repeat", 1, "--format", form, "-o", tmp_path / "r.json")
    assert live.out
    assert cli("report", tmp_path / "r.json", "--format", form).out == live.out


def test_a_table_and_a_row_have_the_median_and_the_extremes_of_the_samples_that_were_not_lost():
    result = whole(launch("step", 1000, dram([20, 90, None, 10, 40])))
    assert table_rows(str(result))["dram.read_bytes"] == ["30", "byte", "10 .. 90"]
    assert [result.rows()[0][key] for key in ("median", "min", "max", "samples")] == [30, 10, 90, 4]


def test_the_overview_has_each_ranges_median_time():
    result = whole(*(launch(name, [9000, 1000, 2000]) for name in "abcd"))
    assert table_rows(str(result))["a"] == ["2 us"]


def test_the_sectors_by_design_are_those_of_all_grids():
    grids = grid("a", 1000, read_sectors=100), grid("b", 1000, read_sectors=30)
    assert "By design the kernels read 130 sectors." in str(whole(launch("both", 1000, grids=grids)))


def test_what_the_sms_moved_is_their_reads_and_writes():
    """400 sectors of 32 bytes in 1 us."""
    parts = {"": 1000, "_srcunit_tex_op_read": 300, "_srcunit_tex_op_write": 100, "_srcunit_ltcfabric": 50}
    counts = dict.fromkeys(L2.counters(), 0) | {L2.counter("sectors", part): count for part, count in parts.items()}
    assert "SMs moved 12.8 GB/s." in words(whole(launch("step", 1000, counts), sets=["l2"]))


def test_the_spread_of_a_victims_time_is_that_beside_the_enemy():
    times = {"victim": (1000, 3000, 2000), "enemy": (), "together": (7000, 9000, 4000)}
    ranges = (launch(name, 1, grids=(Grid("victim", latency_ns=Samples(ns)),)) for name, ns in times.items())
    assert table_rows(str(replace(whole(*ranges), command="contend")))["time"] == ["2 us", "7 us", "4 us .. 9 us"]


def test_report_and_compare_load_no_cuda_library(tmp_path):
    code = f"""
from cuptiprof.cli.main import run
assert run(["report", "{EXAMPLES}/contend.json", "--html", "{tmp_path}/p.html"]) == 0
assert run(["compare", "{EXAMPLES}/before.json", "{EXAMPLES}/after.json"]) == 0
print(open("/proc/self/maps").read())"""
    assert not re.search(r"libcuda|libcupti|/cuda/bindings/", run_python(code))


@pytest.mark.parametrize("name", RECORDED)
def test_every_page_stands_alone(page, saved, name):
    made = page(saved(result := recorded(name)))
    first = "Where the time goes" if "sampled" in result.shared_settings.sets else "Findings"
    assert (made.sections[0], made.sections[-1]) == (first, "How it was measured")
    assert not made.tags & {"script", "link", "img", "iframe"}
    assert not made.attributes & {"src", "href"}
    assert not re.search(r"https?:|url\(|@import|\b(nan|inf)\b", made.source)


def test_the_flow_diagram_has_bytes_and_hit_rates(page, saved):
    text = " ".join(page(saved(recorded("copy"))).text.split())
    assert re.search(r"SMs 132 reads 64 MiB writes 64 MiB L1 0.0% of loads hit .* L2 0.0% of reads hit reads 64", text)


def test_the_flow_diagrams_bandwidth_is_of_reads_and_writes(page, saved):
    assert "DRAM 4 GB/s" in page(saved(whole(launch("step", 1000, dram(3000, 1000))))).text


def test_the_schedule_is_of_the_replay_of_middle_length(page, saved):
    work = Grid("work", start_ns=(0, 0, 500), end_ns=(9000, 1000, 2000))
    assert ("work", "1.5 us") in page(saved(whole(launch("step", [9000, 1000, 2000], grids=(work,))))).bars


def test_of_many_ranges_the_longest_get_a_bar(page, saved):
    made = page(saved(whole(*(launch(f"r{n}", 1000 * n) for n in range(1, 19)))))
    assert made.bars == [(f"r{n}", f"{n} us") for n in range(18, 2, -1)]


def test_a_contest_shows_alone_against_contended_and_when_each_ran(page):
    assert page(EXAMPLES / "contend.json").sections[1:4] == [
        "Alone against contended",
        "Memory flow",
        "When each grid ran",
    ]


def test_a_sweep_marks_the_size_of_l2(page):
    made = page(EXAMPLES / "capacity.json")
    size = cuptiprof.load(EXAMPLES / "capacity.json").environment["l2_bytes"] >> 20
    [place] = set(re.findall(r'class="mark" points="([\d.]+),', made.source))
    assert float(place) == pytest.approx(100 * (size - 8) / (96 - 8), abs=0.01)
    assert 'class="band' in made.source


def test_another_sweep_marks_where_the_data_of_all_grids_fills_l2(page, saved):
    """They have 30 and then 70 bytes, so 40 is a quarter of the way."""
    points = (
        launch(
            "both", 1000, point={"n": n}, grids=(grid("a", 1, footprint_bytes=10), grid("b", 1, footprint_bytes=size))
        )
        for n, size in ((1, 20), (2, 60))
    )
    made = page(saved(whole(*points, environment={"l2_bytes": 40})))
    assert re.findall(r'class="mark" points="([\d.]+),', made.source) == ["25.0"]


def test_a_curve_goes_through_the_medians(page, saved):
    made = page(saved(whole(*(launch("step", [9000 * n, 1000 * n, 2000 * n], point={"n": n}) for n in (1, 3)))))
    assert re.findall(r'class="dot [^>]* title="(.*?)"', made.source) == ["2 us", "6 us"]


def test_several_files_stand_side_by_side(cli, page):
    files = EXAMPLES / "before.json", EXAMPLES / "after.json"
    assert re.search(r"before +after\n(.*\n)*dram.read_bytes +100 MiB +110 MiB", cli("report", *files).out)
    assert {row["file"] for row in csv.DictReader(io.StringIO(cli("report", *files, "--csv").out))} == {
        "before",
        "after",
    }
    assert len(json.loads(cli("report", *files, "--format", "json").out)) == 2
    assert "Side by side" in page(*files).sections


@pytest.mark.parametrize(
    ("name", "plot", "start"),
    [("contend", "p.png", b"\x89PNG"), ("capacity", "p.svg", b"<?xml"), ("timeline", "p.PDF", b"%PDF")],
)
def test_plots(cli, tmp_path, name, plot, start):
    assert cli("report", EXAMPLES / f"{name}.json", "--plot", tmp_path / plot).code == 0
    assert (tmp_path / plot).read_bytes().startswith(start)


def test_an_unknown_plot_format_writes_nothing(cli, tmp_path):
    done = cli("report", EXAMPLES / "contend.json", "--html", tmp_path / "p.html", "--plot", tmp_path / "p.jpg")
    assert (done.code, list(tmp_path.iterdir())) == (2, [])
    assert ".png, .svg or .pdf" in done.err


def test_names_stay_text(cli, page, saved, tmp_path):
    [each] = result = recorded("copy")
    named = replace(
        each,
        name=HOSTILE,
        path=(HOSTILE,),
        grids=(replace(each.grids[0], name=HOSTILE, kernels=(HOSTILE,)),),
        findings=(Finding(HOSTILE, HOSTILE, HOSTILE),),
    )
    path = saved(result := replace(result, ranges=(named,), environment={**result.environment, "gpu": HOSTILE}))
    made = page(path)
    assert "script" not in made.tags
    assert '<script>alert("x")</script>' in made.text
    assert "<script" not in result._repr_html_()
    for out in (cli("report", path).out, cli("compare", path, path).out, str(result)):
        assert "[bold]\\x1b[31m" in out
        assert not re.search("[\x1b\u202e]", out)
    for command in (["report", path], ["compare", path, path]):
        cells = [cell for row in csv.reader(io.StringIO(cli(*command, "--csv").out)) for cell in row]
        assert any(cell.startswith("'=1+1") for cell in cells)
        assert not any(cell.startswith("=") for cell in cells)
    assert cli("report", path, "--plot", tmp_path / "p.svg").code == 0
    assert not any("script" in node.tag for node in ElementTree.parse(tmp_path / "p.svg").iter())
