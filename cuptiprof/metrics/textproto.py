"""Protobuf's text format, read without a schema: that of section files belongs to Nsight Compute."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from cuptiprof import limits
from cuptiprof.errors import InputError, shown

_TOKEN = re.compile(
    r"""[\s,;]+ | (?:\#|//)[^\n]*
    | (?P<text>"(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*' | \u201c[^\u201d\n]{0,4096}\u201d)
    | (?P<word>[\w.+-]+) | (?P<mark>.)""",
    re.VERBOSE,
)
_CLOSING = {"{": "}", "<": ">", "[": "]"}


@dataclass
class Message:
    """Fields in the order written, with their keys in lower case."""

    fields: list[tuple[str, str | Message]] = field(default_factory=list)

    def text(self, key: str) -> str | None:
        return next((value for name, value in self.fields if name == key and isinstance(value, str)), None)

    def blocks(self, *path: str) -> list[Message]:
        found = [value for name, value in self.fields if name == path[0] and isinstance(value, Message)]
        return [inner for each in found for inner in each.blocks(*path[1:])] if path[1:] else found


def parse(text: str, origin: str) -> Message:
    return _Parser(text, origin).message("", 0)


class _Parser:
    """Reads one text, token by token."""

    def __init__(self, text: str, origin: str) -> None:
        self._text, self._origin = text, origin
        self._tokens: Iterator[re.Match[str]] = (token for token in _TOKEN.finditer(text) if token.lastgroup)
        self._kind, self._token, self._at = "", "", 0
        self._advance()

    def _advance(self) -> str:
        """Returns the token that it leaves. The one after the last is empty."""
        left, token = self._token, next(self._tokens, None)
        self._kind, self._token = (token.lastgroup or "", token[0]) if token else ("", "")
        self._at = token.start() if token else len(self._text)
        return left

    def message(self, closing: str, depth: int) -> Message:
        message = Message()
        while self._token != closing:
            if self._kind != "word":
                raise self._expected(f"a field's name or {closing!r}" if closing else "a field's name")
            key = self._advance().lower()
            if self._token == ":":
                self._advance()
            elif self._token not in _CLOSING:
                raise self._expected(f"':' or '{{' after {shown(key)}")
            message.fields += [(key, value) for value in self._values(depth + 1)]
        self._advance()
        return message

    def _values(self, depth: int) -> list[str | Message]:
        if self._kind == "word":
            return [self._advance()]
        if self._kind == "text":
            pieces = []
            while self._kind == "text":  # adjacent strings are one
                pieces.append(_unescape(self._advance()[1:-1]))
            return ["".join(pieces)]
        if self._token not in _CLOSING:
            raise self._expected("a value, with both its quotes on one line")
        limits.require(depth, limits.NESTING, f"nested blocks in {self._origin}", "Is it the right file?")
        if (opening := self._advance()) != "[":
            return [self.message(_CLOSING[opening], depth)]
        values: list[str | Message] = []
        while self._token != "]":
            values += self._values(depth + 1)
        self._advance()
        return values

    def _expected(self, what: str) -> InputError:
        line = self._text.count("\n", 0, self._at) + 1
        found = shown(self._token, 40) if self._token else "the end of the file"
        return InputError(
            f"{self._origin}, line {line}: expected {what}, and found {found}.\n"
            'A section has blocks like Metrics { Label: "..." Name: "..." }; a plain list goes in --metrics @FILE.'
        )


def _unescape(text: str) -> str:
    """An escape that C does not have stays as written, as in a regular expression."""

    def plain(escapes: re.Match[str]) -> str:
        return codecs.decode(escapes[0], "unicode_escape").encode("latin-1").decode(errors="replace")

    return re.sub(r"""(?:\\(?:[\\'"nt]|[0-3][0-7]{2}|x[0-9a-fA-F]{2}))+""", plain, text)
