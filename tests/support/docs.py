"""The commands that the README and the docs show."""

import re
import shlex
from itertools import takewhile

from support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands():
    """Each `cuptiprof` line of a code block: its arguments, and the exit code that it should give."""
    for page in PAGES:
        for block in re.findall(r"```(?:sh|console)\n(.*?)```", page.read_text(), re.DOTALL):
            for line in re.findall(r"^(?:\$ )?cuptiprof (.*)", block, re.MULTILINE):
                words = takewhile(lambda word: word not in ("|", ">"), shlex.split(line, comments=True))
                yield list(words), int(line.endswith("# exits 1"))
