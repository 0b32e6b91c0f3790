"""Sizes and times as people write them, and as they like to read them."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Mapping
from fractions import Fraction

from cuptiprof.errors import InputError, shown

SECTOR_BYTES = 32
_PAGE = 4096
_LARGEST = 1 << 80
_LONGEST = 200
_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_SECONDS = {"ns": Fraction(1, 10**9), "us": Fraction(1, 10**6), "ms": Fraction(1, 1000), "s": Fraction(1)}
_SECONDS |= {"m": Fraction(60), "min": Fraction(60), "h": Fraction(3600)}
_DECIMAL = r"(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]{1,2})?"
_QUANTITY = re.compile(
    rf"(?<![\w.])(?:(0x[0-9a-f]+)|({_DECIMAL})\s*(?:(x?l2)|([kmgt]?)(?:(?<=[kmgt])i)?(?:bytes?|b)?)|l2)(?![\w.])",
    re.I,
)


def _shift(left: Fraction, right: Fraction) -> Fraction:
    return left * _power(Fraction(2), right)


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if exponent.denominator != 1 or abs(exponent) > 80:
        raise ArithmeticError
    return base ** int(exponent)


_OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction | int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: _shift,
    ast.RShift: lambda left, right: math.floor(_shift(left, -right)),
    ast.Pow: _power,
}
_FUNCTIONS: dict[str, Callable[[Fraction, Fraction], Fraction | int]] = {
    "cdiv": lambda left, right: math.ceil(left / right),
    "min": min,
    "max": max,
}


def parse_number(text: str, l2_bytes: int | None = None, names: Mapping[str, Fraction] | None = None) -> Fraction:
    """Exact arithmetic over numbers with size suffixes. K, M, G and T are powers of 1024, with or without B or iB."""
    values = dict(names or {})

    def quantity(match: re.Match[str]) -> str:
        hexadecimal, digits, l2, prefix = match.groups()
        number = Fraction(int(hexadecimal, 16) if hexadecimal else (digits or "1").replace("_", ""))
        if l2 or not (hexadecimal or digits):
            if l2_bytes is None:
                raise InputError(f"{shown(text)} is a multiple of L2, which means nothing here. Give a plain number.")
            number = number * l2_bytes // _PAGE * Fraction(_PAGE)
        values[name := f"_{len(values)}"] = number * 1024 ** _POWERS[(prefix or "").lower()]
        return name

    def value(node: ast.expr) -> Fraction:
        match node:
            case ast.Name(id=name):
                result: Fraction | int = values[name]
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                result = -value(operand) if isinstance(sign, ast.USub) else value(operand)
            case ast.BinOp(left=left, op=op, right=right):
                result = _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(func=ast.Name(id=name), args=[left, right], keywords=[]):
                result = _FUNCTIONS[name](value(left), value(right))
            case _:
                raise ValueError
        if not -_LARGEST <= result <= _LARGEST or result.denominator > _LARGEST**2:
            raise ArithmeticError
        return Fraction(result)

    try:
        plain = " ".join(text.replace("\N{MULTIPLICATION SIGN}", "*").replace("^", "**").split())
        if len(plain) > _LONGEST or not re.fullmatch(r"[\w .,+\-*/%<>()]*", plain, re.ASCII):
            raise ValueError
        # Only the syntax tree is used, and only arithmetic nodes in it.
        return value(ast.parse(_QUANTITY.sub(quantity, plain), mode="eval").body)
    except ArithmeticError:
        raise InputError(f"{shown(text)} is too large, or divides by zero. Give a smaller number.") from None
    except (SyntaxError, ValueError, KeyError):
        raise InputError(
            f"{shown(text)} is not a number or size. Write it like 4096, 32MiB, 768 kB, 256e6, 1<<26 or 0.25L2."
        ) from None


def parse_count(text: str, what: str, l2_bytes: int | None = None, *, least: int = 1, most: int = 1 << 62) -> int:
    try:
        number = parse_number(text, l2_bytes)
    except InputError as error:
        raise InputError(f"{what}: {error}") from None
    if number.denominator != 1 or not least <= number <= most:
        bound = f"from {least:,} to {most:,}" if most < 1 << 62 or number > most else f"of at least {least:,}"
        raise InputError(f"{what} is {shown(text)} ({float(number):,.10g}). Give a whole number {bound}.")
    return int(number)


def parse_seconds(given: str | float, what: str) -> float:
    """A time with its unit; a bare number is seconds."""
    text = str(given).strip().lower().replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")
    match = re.fullmatch(rf"({_DECIMAL})\s*(ns|us|ms|s|min|m|h|)", text) if len(text) <= _LONGEST else None
    if not match:
        raise InputError(f"{what} is {shown(given)}, which is not a time. Write it like 100us, 5ms, 2s, 90min or 24h.")
    return float(Fraction(match[1].replace("_", "")) * _SECONDS[match[2] or "s"])


def parse_nanoseconds(given: str | float, what: str, least: str, most: str) -> int:
    seconds = parse_seconds(given, what)
    if not parse_seconds(least, what) <= seconds <= parse_seconds(most, what):
        raise InputError(f"{what} is {shown(given)}. Give a time from {least} to {most}, with its unit.")
    return round(seconds * 1e9)


def parse_bandwidth(given: str, what: str, most: float) -> float:
    """Bytes a second. Its prefixes are powers of 1000, as they are in reports."""
    text = given.strip().lower()
    match = re.fullmatch(rf"({_DECIMAL})\s*(?:([kmgt]?)b/s)?", text) if len(text) <= _LONGEST else None
    rate = match and float(match[1].replace("_", "")) * 1000.0 ** _POWERS[match[2] or ""]
    if rate is None or rate > most:
        raise InputError(f"{what} is {shown(given)}, which is no rate that a GPU has. Write it like 800GB/s or 8e11.")
    return rate


def format_number(value: float) -> str:
    """Counts in full, and anything else to about four digits."""
    if value == int(value) or abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4g}" if abs(value) >= 0.001 else f"{value:.2e}"


def format_bytes(value: float) -> str:
    return _scaled(value, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def format_bandwidth(bytes_per_second: float) -> str:
    return _scaled(bytes_per_second, 1000, ("B/s", "kB/s", "MB/s", "GB/s", "TB/s"))


def format_time(nanoseconds: float) -> str:
    return _scaled(nanoseconds, 1000, ("ns", "us", "ms", "s"))


def _scaled(value: float, step: int, names: tuple[str, ...]) -> str:
    power = 0
    while abs(value) >= step and power + 1 < len(names):
        value, power = value / step, power + 1
    return f"{value:.4g} {names[power]}"
