"""The rows of a view."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from cuptiprof.result.owners import Place

_OF_PLACES = ("file", "line", "function", "library_file", "library_line", "library_function")


@dataclass(frozen=True)
class Record:
    """A row whose fields can also be read as a mapping's, so that `dict` and pandas take it."""

    def keys(self) -> list[str]:
        return [each.name for each in fields(self)]

    def __getitem__(self, key: str) -> Any:
        if key not in self.__dataclass_fields__ and key not in self.keys():
            raise KeyError(key)
        return getattr(self, key)


@dataclass(frozen=True)
class PlacedRecord(Record):
    """A row with a place in the user's code, and one in the library that is called there. Its keys spell both out."""

    place: Place | None = field(default=None, kw_only=True)
    library: Place | None = field(default=None, kw_only=True)

    def keys(self) -> list[str]:
        return [*(name for name in super().keys() if name not in ("place", "library")), *_OF_PLACES]  # noqa: SIM118

    @property
    def file(self) -> str | None:
        return self.place.file if self.place else None

    @property
    def line(self) -> int | None:
        return self.place.line if self.place else None

    @property
    def function(self) -> str | None:
        return self.place.function if self.place else None

    @property
    def library_file(self) -> str | None:
        return self.library.file if self.library else None

    @property
    def library_line(self) -> int | None:
        return self.library.line if self.library else None

    @property
    def library_function(self) -> str | None:
        return self.library.function if self.library else None
