"""Where a test's baselines are kept: a file for each GPU model, test and measurement."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

FOLDER = "cuptiprof-baselines"
_UNSAFE = re.compile(r"[^A-Za-z0-9_.,=+\[\]-]|^[.-]")
_LONGEST = 100  # two of these and their endings fit the 255 bytes of a file's name


class BaselinePaths:
    """Hands out one test's paths, in the order of its measurements."""

    def __init__(self, folder: Path, module: Sequence[str], test: str) -> None:
        """`module` has the parts of the path that leads to the test's file."""
        self._folder, self._module, self._test = folder, module, test
        self._taken: Counter[str | None] = Counter()

    def next(self, gpu: str, name: str | None) -> Path:
        """FOLDER/GPU/MODULE/TEST.json. A name adds `@NAME`, and the second with that name `~2`."""
        self._taken[name] += 1
        stem = _safe(self._test)
        if name:
            stem += f"@{_safe(name)}"
        if self._taken[name] > 1:
            stem += f"~{self._taken[name]}"
        folders = [gpu.replace(" ", "-"), *self._module]
        return self._folder.joinpath(*map(_safe, folders), f"{stem}.json")


def _safe(text: str) -> str:
    """The text as a file's name. If it has to change for that, a hash keeps it apart from others."""
    plain = _UNSAFE.sub("_", text)[:_LONGEST]
    if plain == text:
        return text
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    return f"{plain}-{digest[:8]}"
