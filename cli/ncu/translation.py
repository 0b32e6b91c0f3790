"""From ncu's options to those of `cuptiprof run` that mean the same."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from cuptiprof.errors import InputError, shown
from cuptiprof.files import expand_path

from .arguments import Arguments

_CONFIG_FILES = ("config.ncu-cfg", "~/.config/NVIDIA Corporation/config.ncu-cfg")
_COUNT_BY = {"global": "all", "per-gpu": "gpu", "per-launch-config": "shape"}
_SAME = {"launch-skip": "-s", "launch-count": "-c", "launch-skip-before-match": "--skip-before-match", "chip": "--chip"}
_SETS = {"default": "basic", "roofline": None}  # the first is basic's older name


class Translation:
    """`words` follow `cuptiprof run`. `notes` say where the meaning could not be kept."""

    def __init__(self, given: Arguments) -> None:
        self._given = given
        self.notes = given.notes()
        self.output = self._output()
        self._refuse_the_rest()
        self.words = [*self._metrics(), *self._replay(), *self._launches(), *self._processes()]
        self.words += ["-o", self.output.replace("%", "%%")] if self.output else []
        self.words += ["--dry-run"] * ("dry-run" in given or "list-metrics" in given)

    def _refuse_the_rest(self) -> None:
        given = self._given
        given.only("mode", "launch-and-attach", "Have cuptiprof start the program.")
        given.only("mps", "none", "Stop MPS.")
        given.only("communicator", "none", "Use --replay-mode application, which replays no launch.")
        given.only("nvtx-push-pop-scope", "thread", "Use a start/end range, which covers all threads.")
        given.only("app-replay-match", "grid", "Leave it out.")
        given.only("graph-profiling", "graph", "Each graph launch is measured whole.")
        if given.choice("clock-control", "none", "base", "boost", "force-boost", "reset") != "none":
            self.notes.append("--clock-control has no effect: cuptiprof never touches the clocks.")
        config = next((path for path in _CONFIG_FILES if os.path.exists(os.path.expanduser(path))), None)
        if config and given.switch("config-file", default=True):
            raise InputError(f"ncu would read {config}. Put its options on the command line, with --config-file off.")

    def _metrics(self) -> Iterator[str]:
        given = self._given
        sets = [_SETS.get(name, name) for name in map(str.lower, given.all("set"))]
        for name in sets or ["basic"] * ("section" not in given and "metrics" not in given):
            yield from ("--set", name) if name else ("--section", "regex:SpeedOfLight.*|WorkloadDistribution")
        for section in given.all("section"):
            names = [section] if section.startswith("regex:") else section.split(",")
            yield from (word for name in names for word in ("--section", self._section_file(name) or name))
        for listed in given.all("metrics"):
            yield from ("--metrics", listed)

    def _section_file(self, identifier: str) -> str | None:
        for option, pattern in (("section-folder", "*.section"), ("section-folder-recursive", "**/*.section")):
            for path in (path for folder in self._given.all(option) for path in sorted(Path(folder).glob(pattern))):
                if re.search(rf'Identifier\s*:\s*"{re.escape(identifier)}"', path.read_text(errors="replace")):
                    return str(path)
        return None

    def _replay(self) -> Iterator[str]:
        given = self._given
        mode = given.choice("replay-mode", "kernel", "application", "range", "app-range")
        if mode == "range":
            self.notes.append("--replay-mode range is taken as app-range: the program runs again for each pass.")
        if mode in ("range", "app-range"):
            yield "--nvtx" if "nvtx-include" in given else "--profiler-ranges"
        if mode != "kernel":
            yield from ("--replay", "application")
        matching = given.choice("app-replay-mode", "balanced", "strict", "relaxed")
        if matching == "strict":
            self.notes.append("--app-replay-mode strict is taken as balanced: launches may come in another order.")
        if matching == "relaxed":
            yield "--runs-may-differ"
        cache = given.choice("cache-control", "all", "none")
        if cache == "none" or mode != "kernel":
            yield from ("--cache", "keep" if cache == "none" else "cold")

    def _launches(self) -> Iterator[str]:
        given = self._given
        if "disable-profiler-start-stop" not in given:
            yield from ("--profile-from-start", "on" if given.switch("profile-from-start", default=True) else "off")
        for option in ("nvtx-include", "nvtx-exclude"):
            if option in given and "nvtx" not in given:
                raise InputError(f"--{option} needs --nvtx, as in ncu. Add it.")
            yield from (word for expression in given.all(option) for word in (f"--{option}", expression))
        yield from self._kernels()
        for theirs, ours in _SAME.items():
            yield from (ours, value) if (value := given.last(theirs)) is not None else ()
        if (group := given.choice("filter-mode", *_COUNT_BY)) != "global":
            yield from ("--count-by", _COUNT_BY[group])
        if given.switch("kill", default=False) and "launch-count" in given:
            yield "--kill"

    def _kernels(self) -> Iterator[str]:
        """A bare name must be the whole name."""
        given = self._given
        names = [*given.all("kernel-name"), *(f"regex:{each}" for each in given.all("kernel-regex"))]
        if (identifier := given.last("kernel-id")) is not None:
            name, invocation = _read_kernel_id(identifier)
            names += filter(None, [name])
            yield from ("--invocation", invocation) if invocation else ()
        if len(names) > 1:
            raise InputError(f"Kernels are named twice: {' and '.join(map(shown, names))}. Join them as regex:a|b.")
        for name in names:
            yield from ("-k", name.removeprefix("regex:") if name.startswith("regex:") else f"^{re.escape(name)}$")
            yield from ("--kernel-name-base", given.choice("kernel-name-base", "function", "demangled", "mangled"))

    def _processes(self) -> Iterator[str]:
        given = self._given
        if given.choice("target-processes", "all", "application-only") != "all":
            yield "--no-children"
        for rule in (rule for rules in given.all("target-processes-filter") for rule in rules.split(",")):
            if rule.startswith("exclude-tree:"):
                raise InputError(f"{shown(rule)} cannot be obeyed. Name each of its executables with exclude:.")
            yield from ("--process", rule)
        if (devices := given.last("devices")) is not None:
            if not devices.isdecimal():
                raise InputError(
                    f"--devices {shown(devices)} cannot be obeyed. Give one GPU's number, or none for all."
                )
            yield from ("--device", devices)

    def _output(self) -> str | None:
        if (pattern := self._given.last("export")) is None:
            return None
        path = numbered_path(result_name(pattern))
        if os.path.exists(path) and "force-overwrite" not in self._given:
            raise InputError(f"{shown(path, 200)} exists. Add -f to overwrite it, or name another file.")
        return path


def result_name(name: str) -> str:
    """Our file in the place of one of ncu's reports."""
    return name.removesuffix(".ncu-rep").removesuffix(".json") + ".json"


def numbered_path(pattern: str) -> str:
    """With ncu's macros filled in. %i is the lowest number that gives a new file."""

    def with_number(number: int) -> str:
        path = expand_path(re.sub("%[%i]", lambda macro: "%%" if macro[0] == "%%" else str(number), pattern))
        return path if os.path.isabs(pattern) else os.path.relpath(path)

    if with_number(1) == with_number(2):
        return with_number(1)
    return next(path for path in map(with_number, itertools.count(1)) if not os.path.exists(path))


def _read_kernel_id(identifier: str) -> tuple[str, str]:
    found = re.fullmatch(r"([^:]*):([^:]*):(.*):([^:]*)", identifier)
    if not found:
        raise InputError(f"--kernel-id is {shown(identifier)}. Write CONTEXT:STREAM:NAME:INVOCATION, like ::scale:2.")
    if found[1] or found[2]:
        raise InputError(f"--kernel-id {shown(identifier)} goes by ncu's own ids. Leave the context and stream empty.")
    return found[3], found[4]
