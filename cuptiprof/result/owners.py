"""What in a program a launch belongs to: its op, its module and its line."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

FORWARD, BACKWARD, OPTIMIZER, LOADER = "forward", "backward", "optimizer", "loader"  # the stages
LOADER_WAIT = "loader-wait"  # one more, in which the host waits for the loader's workers
FUSED = "fused"  # begins the op of a kernel that torch.compile made


@dataclass(frozen=True)
class Place:
    """A line of Python, or with no line a function of a native program, whose binary is the file."""

    file: str
    line: int | None = None
    function: str = ""
    checksum: int = 0  # of the line's text, by which an edit since then shows


@dataclass(frozen=True)
class Owner:
    """What a call stack said. The backward pass has the module and the places of its forward pass."""

    op: str | None = None
    module: str | None = None  # its path, from the class of the outermost one
    folded: str | None = None  # that path, with * for the numbers of layers that repeat
    stage: str = FORWARD
    place: Place | None = None  # the innermost in the user's own code
    library: Place | None = None  # the innermost of the library that was called from there
    nodes: tuple[str, ...] = ()  # that torch.compile made the kernel from

    @property
    def innermost(self) -> Place | None:
        return self.library or self.place


def checksum_of(text: str) -> int:
    return zlib.crc32(text.strip().encode(errors="replace"))
