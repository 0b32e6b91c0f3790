"""The types of the keywords that the functions and `Profiler` share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Literal

from cuptiprof.files import PathLike

Names = str | Iterable[str] | None
Paths = PathLike | Iterable[PathLike] | None
Cache = Literal["cold", "warm", "keep"] | None
Replay = Literal["kernel", "step"] | None
Setup = Callable[[], object] | None
Progress = Callable[[int, int], object] | None
