"""Working something out once for a trace or a lane, however many parts of a report ask for it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

Subject = TypeVar("Subject")
Found = TypeVar("Found")
Rest = ParamSpec("Rest")


def once_for_each(work_out: Callable[Concatenate[Subject, Rest], Found]) -> Callable[Concatenate[Subject, Rest], Found]:
    """Keeps the result for as long as the first argument lives. The others must follow from that one."""
    known: weakref.WeakKeyDictionary[Subject, Found] = weakref.WeakKeyDictionary()

    @functools.wraps(work_out)
    def remembered(subject: Subject, /, *rest: Rest.args, **named: Rest.kwargs) -> Found:
        if subject not in known:
            known[subject] = work_out(subject, *rest, **named)
        return known[subject]

    return remembered
