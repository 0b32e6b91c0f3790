"""Access-policy windows: over data that is known, or over what each launch's own arguments point to."""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress

from cuptiprof.cupti.calls import LaunchCall
from cuptiprof.engine.restore.arrays import is_array, live_objects, on_gpu, pool_blocks
from cuptiprof.errors import Error
from cuptiprof.gpu.arguments import memory_behind, parameter_sizes
from cuptiprof.gpu.memory import AddressRange, AddressSet
from cuptiprof.gpu.occupancy import program_kernel
from cuptiprof.gpu.stream import set_window, window_bytes
from cuptiprof.units import format_bytes

_MOST_WINDOWS = 8


def window_over(data: Sequence[AddressRange], most: int, avoiding: Sequence[AddressRange] = ()) -> AddressRange | None:
    """One window of at most `most` bytes: over all of the data if that can be done, else over its largest piece."""
    if not data:
        return None
    whole = AddressRange(min(piece.start for piece in data), max(piece.end for piece in data))
    largest = max(data, key=lambda piece: piece.size)
    for window in (whole, largest):
        if 0 < window.size <= most and not any(map(window.overlaps, avoiding)):
            return window
    return None


def windows_over(data: Sequence[AddressRange], most: int) -> list[AddressRange]:
    """Windows of at most `most` bytes that do not overlap and together cover the data. The fullest is first."""
    joined = AddressSet(data)
    windows: list[AddressRange] = []
    for piece in joined.ranges if most else ():
        start = piece.start
        if windows and start < (limit := windows[-1].start + most):
            windows[-1] = AddressRange(windows[-1].start, min(piece.end, limit))
            start = limit
        starts = range(start, piece.end, most)[:_MOST_WINDOWS]
        windows += [AddressRange(each, min(each + most, piece.end)) for each in starts]
    return sorted(windows, key=lambda window: -joined.bytes_inside(window))[:_MOST_WINDOWS]


def windows_at_pointers(data: Sequence[AddressRange], most: int, whole: Sequence[AddressRange]) -> list[AddressRange]:
    """The same, where a pointer may lead into a pool, and only the pieces that are `whole` are likely to be one array.

    No window is spent on what lies far behind the start of any other.
    """
    near = [AddressRange(piece.start, min(piece.end, piece.start + most)) for piece in data]
    likely = AddressSet([*whole, *(AddressRange(piece.start, piece.start + 1) for piece in data)])
    return list(filter(likely.overlaps, windows_over([*near, *whole], most)))


def why_no_window(side: str, data: Sequence[AddressRange], most: int) -> str:
    if not data:
        return unknown_data(side)
    return f"the {side}'s data is shared, or larger than a window's {format_bytes(most)}"


def unknown_data(side: str) -> str:
    return f"the {side}'s data is not known (list it in Launch(data=...))"


class KnownMemory:
    """Where the program's arrays end. The driver knows only the allocations that a framework carves them from."""

    def __init__(self) -> None:
        arrays = AddressSet(array.memory for array in on_gpu(live_objects(is_array)))
        self._arrays = arrays.ranges
        self._workspaces = AddressSet(block for block in pool_blocks() if not arrays.overlaps(block))

    def narrowed(self, pieces: Sequence[AddressRange], *, with_workspaces: bool = False) -> list[AddressRange]:
        """Libraries' workspaces are large and hardly read."""
        found = []
        for piece in pieces:
            index = bisect_right(self._arrays, piece.start, key=lambda array: array.start) - 1
            if index >= 0 and piece.start < self._arrays[index].end:
                found.append(AddressRange(piece.start, self._arrays[index].end))
            elif not self._workspaces.overlaps(AddressRange(piece.start, piece.start + 1)):
                found.append(piece)
            elif with_workspaces:
                found.append(self._workspaces.inside(piece)[0])
        return found


class LaunchWindows:
    """Tags launches one by one: `before` gives a launch's stream a window, and `after` takes it away.

    A window holds for its stream's launches alone, so it may span other work's data. Both calls are for callbacks,
    and neither raises.
    """

    def __init__(self, known: KnownMemory | None = None) -> None:
        self._known = known
        self._sizes: dict[tuple[int, str | None], list[int]] = {}  # of each kernel's parameters
        self._streams: dict[int, int] = {}  # that has a window of ours, for each thread in a launch

    def data_of(self, launch: LaunchCall) -> list[AddressRange]:
        with suppress(Error):
            if (key := (launch.kernel, launch.symbol)) not in self._sizes:
                self._sizes[key] = parameter_sizes(program_kernel(launch.kernel, launch.symbol or ""))
            pieces = memory_behind(self._sizes[key], *launch.values)
            return self._known.narrowed(pieces) if self._known else pieces
        return []

    def before(self, launch: LaunchCall, windows: Sequence[AddressRange], part: int) -> bool:
        """Gives it that one of the windows, if there are as many. Returns False if the program has set its own."""
        with suppress(Error):
            if not window_bytes(launch.stream):
                for window in windows[part : part + 1]:
                    set_window(launch.stream, window.start, window.size)
                    self._streams[threading.get_ident()] = launch.stream
                return True
        return False

    def after(self) -> None:
        if (stream := self._streams.pop(threading.get_ident(), None)) is not None:
            with suppress(Error):
                set_window(stream, 0, 0)
