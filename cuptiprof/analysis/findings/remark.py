"""What a rule yields each time that it fires."""

from __future__ import annotations

from typing import Any


class Remark:
    """A finding's message, with the numbers behind it in base units. They must be JSON data."""

    def __init__(self, message: str, /, **data: Any) -> None:
        self.message, self.data = message, data
