"""A launch's passes are joined only if its problem had one size in all their steps."""

import struct

import pytest
from support.fake.machine import SMS
from support.scripts import HITS, SECTORS, loop
from support.tools import codes

from cuptiprof.events.problem_size import Difference, difference

ADDRESS = 0x7F12_8000_0000
NONE, IN_A_STRUCT, IN_AN_INTEGER = Difference
LAUNCH = """
reads = [FAKE.access((data := FAKE.array(1024)).allocation.address, 1024)]
def launch(name, blocks, size):
    FAKE.launch(name, 0, (blocks, 1, 1, 32, 1, 1), numbers=[size], reads=reads)
"""


@pytest.mark.parametrize(
    ("layout", "first", "later", "expected"),
    [
        ("i", [777], [1011], IN_AN_INTEGER),
        ("q", [3108], [2560], IN_AN_INTEGER),
        ("i", [4], [8], IN_AN_INTEGER),
        ("i", [1000], [1011], NONE),  # as when a cache grows
        ("i", [4], [7], NONE),  # the step's number
        ("f", [0.1], [0.5], NONE),
        ("d", [0.1], [0.5], NONE),
        ("Q", [ADDRESS], [ADDRESS + (1 << 27)], NONE),
        ("Q", [0x3_0200_0000], [0x3_0600_0000], NONE),  # in a stream-ordered pool
        ("B", [120], [176], IN_A_STRUCT),  # an empty functor
        ("If", [120, 1.5], [176, 1.5], IN_A_STRUCT),
        ("Qii", [ADDRESS, 3107, 32000], [ADDRESS + 512, 4043, 32000], IN_A_STRUCT),
        ("Qii", [ADDRESS, 3107, 32000], [ADDRESS + (1 << 27), 3107, 32000], NONE),
    ],
)
def test_sizes_are_told_from_other_arguments(layout, first, later, expected):
    arguments = ([b"same", struct.pack(layout, *each)] for each in (first, later))
    assert difference(*arguments, steps_apart=3) is expected


def joined(measure, body):
    """Whether each kernel got the counters of both passes."""
    result = measure(LAUNCH + loop(body, steps=12), "--step", "step", metrics=f"{SECTORS},{HITS}")
    assert "unavailable" not in codes(result)  # which would only say it again
    return {each.name: each[HITS].median is not None for each in result}, "runs-differ" in codes(result)


def test_a_persistent_kernel_whose_problem_changes_keeps_one_pass(measure):
    body = f"launch('gemm', {SMS}, 1000 << step % 2); launch('same', {SMS}, 1000)"
    assert joined(measure, body) == ({"gemm": False, "same": True}, True)


def test_a_structs_stray_bytes_count_only_where_some_kernel_changes_its_shape(measure):
    stray = "launch('stray', 4000, 1000 << step % 2); launch('same', 4000, 1000)"
    assert joined(measure, stray + "; step % 2 or launch('log', 1, 0)")[0].items() >= {"stray": True}.items()
    found, _ = joined(measure, stray + "; launch('padded', 100 + step, 0)")
    assert found == {"stray": False, "same": True, "padded": False}
