"""The rows of a view."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Record:
    """A row whose fields can also be read as a mapping's, so that `dict` and pandas take it."""

    def keys(self) -> list[str]:
        return [each.name for each in fields(self)]

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]
