"""Rewrites PTX so that L2 counts its loads apart from others."""

from __future__ import annotations

import re

_LOAD = re.compile(r"(?<![\w.$%])((?:@!?[\w$%]+\s+)?)((?:ld|cp\.async\.c[ag])(?:\.[\w:]+)+)\s+([^;]{1,1000});")
_TAIL = re.compile(r"((?:\.L2::\d+B)?(?:\.v\d)?(?:\.[bsuf]\d+)?)$")
_UNTAGGABLE = (".volatile", ".mmio", ".L2::cache_hint", ".L2::evict", ".cs.", ".lu.")
_NEEDED_VERSION, _NEEDED_TARGET = (7, 4), 80


def tag_loads(ptx: str, policy: str = "evict_normal") -> str:
    """Gives every global load an explicit L2 policy. Comments must not contain instructions.

    L2 counts loads with evict_normal in a class of their own, `evict_normal_demote`. A load that has a policy keeps it.
    """
    made = f".reg .b64 %cuptiprof_tag; createpolicy.fractional.L2::{policy}.b64 %cuptiprof_tag, 1.0;"

    def tagged(load: re.Match[str]) -> str:
        guard, operation, operands = load.groups()
        if ".global" not in operation or any(word in operation for word in _UNTAGGABLE):
            return load[0]
        hinted = _TAIL.sub(r".L2::cache_hint\1", operation, count=1)
        return f"{{ {made} {guard}{hinted} {operands}, %cuptiprof_tag; }}"

    def version(match: re.Match[str]) -> str:
        return ".version {}.{}".format(*max((int(match[1]), int(match[2])), _NEEDED_VERSION))

    code = _LOAD.sub(tagged, ptx)
    code = re.sub(r"\.version\s+(\d+)\.(\d+)", version, code, count=1)
    return re.sub(
        r"(?<=\.target)\s+\w+?_(\d+)\b", lambda match: f" sm_{max(int(match[1]), _NEEDED_TARGET)}", code, count=1
    )
