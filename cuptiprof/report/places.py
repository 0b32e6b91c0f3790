"""A place in the program as a report shows it, with its text from disk."""

from __future__ import annotations

import linecache
import os

from cuptiprof.analysis.owners import name_of
from cuptiprof.analysis.records import PlacedRecord
from cuptiprof.result.owners import Place, checksum_of

_MOST_BYTES = 16 << 20  # of a file that may be source code


def text_of(place: Place) -> str:
    """Returns nothing where the file is not there, or the line has been edited since it ran."""
    if not place.line or not os.path.isfile(place.file) or os.path.getsize(place.file) > _MOST_BYTES:
        return ""
    linecache.checkcache(place.file)
    text = linecache.getline(place.file, place.line).strip()
    return text if checksum_of(text) == place.checksum else ""


def with_text(place: Place) -> str:
    return f"{name_of(place)}  {text_of(place)}".rstrip()


def innermost(row: PlacedRecord) -> str:
    """Returns the name of its library's place if it has one, and else of the user's."""
    return name_of(place) if (place := row.library or row.place) else ""


def both(row: PlacedRecord) -> str:
    """Returns the user's place, with the library's if it has one, and else with its text."""
    if row.place and row.library:
        return f"{name_of(row.place)} > {name_of(row.library)}"
    return with_text(row.place) if row.place else ""
