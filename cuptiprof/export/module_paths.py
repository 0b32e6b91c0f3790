"""A module's dotted path as the names of nested boxes, for the flame graph and the trace."""

from __future__ import annotations


def nested_names(path: str) -> tuple[str, ...]:
    """Outermost first. A number or a * says little alone, so it also has its list's name, as in `layers.3`."""
    names = path.split(".")
    return tuple(
        f"{outer}.{name}" if outer and (name.isdigit() or name.startswith("*")) else name
        for outer, name in zip(["", *names], names, strict=False)
    )
