"""The workload grammar, against PTX and cubins from nvcc."""

import json
import struct

import numpy
import pytest

from cuptiprof.workloads.buffers import contents
from cuptiprof.workloads.points import Workloads
from cuptiprof.workloads.runnable import describe


def parse(*texts):
    [(_, specs)] = Workloads(texts).points(None)
    return specs


@pytest.mark.parametrize("size", ["32MiB", "32MB", "32M", "32 mb", "1<<25", "32*1024*1024", "1L2", "33554432"])
def test_size_spellings(size):
    assert parse(f"stream:size={size}")[0].size == 32 << 20


@pytest.mark.parametrize(
    ("text", "read", "written", "footprint"),
    [
        ("stream:size=1M,reps=4", 131072, 0, 1 << 20),
        ("write:size=1M", 0, 32768, 1 << 20),
        ("copy:size=1M", 32768, 32768, 2 << 20),
        ("increment:size=1M", 32768, 32768, 1 << 20),
        ("stride:size=1M", 4096, 0, 1 << 20),
        ("stride:size=1M,stride=8", 32768, 0, 1 << 20),
        ("big=chase:size=1M", 8192, 0, 1 << 20),
    ],
)
def test_builtins_know_their_traffic(text, read, written, footprint):
    facts = describe(parse(text)[0])
    assert (facts["read_sectors"], facts["write_sectors"], facts["footprint_bytes"]) == (read, written, footprint)


@pytest.mark.parametrize("kind", [("ptx",), ("cubin", "-arch=sm_90")])
def test_scalars_take_their_type_from_the_signature(compiled, kind):
    [spec] = parse(f"{compiled(*kind)}:saxpy<<<(8,8),(32,4),1024>>>(f32[1M]=random, y:f32[1M], 2, -5)")
    assert (spec.label, spec.grid, spec.block, spec.shared_bytes) == ("saxpy", (8, 8, 1), (32, 4, 1), 1024)
    assert [argument.packed for argument in spec.arguments[2:]] == [struct.pack("<f", 2), struct.pack("<i", -5)]
    assert [buffer.size for buffer in spec.buffers] == [4 << 20] * 2


def test_named_buffers_are_shared_and_only_written_ones_restored(compiled):
    saxpy, upload = parse(f"{compiled('ptx')}:saxpy<<<1,1>>>(x:f32[4], y:f32[8], 2.0, 4)", "upload:buffer=y")
    assert [buffer.name for buffer in saxpy.written] == ["y"]
    assert upload.buffers == saxpy.written
    assert upload.size == 32


def test_buffer_contents(compiled, tmp_path):
    numpy.save(tmp_path / "w.npy", numpy.arange(3, dtype=">f4"))

    def first(argument):
        [spec] = parse(f"{compiled('ptx')}:poke<<<1,1>>>({argument}, 0)")
        return b"".join(chunk.tobytes() for chunk in contents(spec.buffers[0]))

    assert first("i16[3]=arange") == struct.pack("<3h", 0, 1, 2)
    assert first("f64[2]=1.5") == struct.pack("<2d", 1.5, 1.5)
    assert first("bf16[2]=arange") == b"\0\0\x80\x3f"
    assert first(f"w:@{tmp_path}/w.npy") == struct.pack("<3f", 0, 1, 2)
    assert first("f32[64]=random") == first("f32[64]=random") != bytes(256)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("strem", "Did you mean stream"),
        ("stream:sise=1M", "Did you mean size"),
        ("stream:size=lots", "not a number or size"),
        ("stream:size=100", "multiple of 16, like 112"),
        ("stream:threads=2048", "from 1 to 1,024"),
        ("stream:l1=maybe", "on or off"),
        ("missing.ptx:k<<<1,1>>>()", "Cannot read 'missing.ptx'"),
        ("{}:saxpi<<<1,1>>>()", "has no kernel 'saxpi'"),
        ("{}:saxpy", "needs its grid, block and arguments"),
        ("{}:saxpy<<<1,1>>>(f32[1])", "takes 4 arguments, and 1 was given"),
        ("{}:saxpy<<<1,1>>>(f32[1], z, 1, 1)", "no buffer is named 'z'"),
        ("{}:saxpy<<<1,1>>>(f32[1], f33[1], 1, 1)", "'f33' is not a type"),
        ("/bin/sh", "cuptiprof run /bin/sh"),
    ],
)
def test_bad_workloads_exit_2_before_any_launch(fake, cli, compiled, text, words):
    done = cli("range", text.replace("{}", str(compiled("ptx"))))
    assert (done.code, done.out, fake.launched) == (2, "", [])
    assert words in done.err


@pytest.mark.parametrize("arguments", [["--metrics", "lts__nonsense.sum"], ["strem"]])
def test_bad_input_is_reported_before_the_missing_driver(no_driver, cli, arguments):
    assert cli("range", *arguments).code == 2


def test_dry_run_prints_the_plan(cli):
    arguments = ["range", "copy:size=768 kB", "--metrics", "l2.read_hit_pct", "--dry-run", "--chip", "GH100"]
    plan = json.loads(cli(*arguments, "--format", "json").out)
    assert (plan["metrics"], plan["passes"]) == (["l2.read_hit_pct"], 2)
    assert plan["unchecked"]
    assert "786,432 bytes" in cli(*arguments).out
