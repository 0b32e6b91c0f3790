"""Which chips a piece of code runs on, and which drivers read a version of PTX."""

from __future__ import annotations

import re
from typing import NamedTuple

PtxVersion = tuple[int, int]
# The first CUDA release, and its driver, to understand each PTX version.
_PTX_RELEASES = {
    (8, 0): (12000, 525), (8, 1): (12010, 530), (8, 2): (12020, 535), (8, 3): (12030, 545), (8, 4): (12040, 550),
    (8, 5): (12050, 555), (8, 6): (12070, 565), (8, 7): (12080, 570), (8, 8): (12090, 575), (9, 0): (13000, 580),
    (9, 1): (13010, 590),
}  # fmt: skip
_MAJOR_OFFSET = 4  # PTX 9.x goes with CUDA 13.x


class Target(NamedTuple):
    """What code was built for, such as sm_90a."""

    number: int
    suffix: str = ""  # `a` is for that chip alone, and `f` for its family
    is_cubin: bool = False

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    def runs_on(self, capability: int) -> bool:
        """Plain PTX runs on all later chips too; a cubin only within its own generation."""
        if self.suffix == "a":
            return capability == self.number
        any_generation = not self.is_cubin and not self.suffix
        return capability >= self.number and (any_generation or capability // 10 == self.number // 10)


def release_of(version: PtxVersion) -> tuple[int, int | None]:
    """CUDA's version, as the driver gives it, and the driver's if that is known."""
    major, minor = version
    return _PTX_RELEASES.get(version, ((major + _MAJOR_OFFSET) * 1000 + minor * 10, None))


def readable_by(ptx: str, cuda_version: int) -> str:
    """A compiler stamps its own version on PTX, though an ordinary kernel uses nothing that is new in it."""
    known = max(version for version, (cuda, _) in _PTX_RELEASES.items() if cuda <= cuda_version)
    by_rule = (cuda_version // 1000 - _MAJOR_OFFSET, cuda_version % 1000 // 10)
    newest = by_rule if by_rule > max(_PTX_RELEASES) else known

    def lowered(stamp: re.Match[str]) -> str:
        return ".version {}.{}".format(*min((int(stamp[1]), int(stamp[2])), newest))

    return re.sub(r"\.version\s+(\d+)\.(\d+)", lowered, ptx, count=1)
