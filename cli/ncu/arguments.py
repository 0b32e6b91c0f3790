"""ncu's command line, split into its options and the program."""

from __future__ import annotations

import difflib
import getopt
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from cuptiprof.errors import InputError, shown
from cuptiprof.files import read_text

# In these tables a name ends with = if the option takes a value.
_OBEYED = """
    help version set= section= section-folder= section-folder-recursive= metrics= kernel-name= kernel-name-base=
    kernel-regex= kernel-regex-base= kernel-id= launch-count= launch-skip= launch-skip-before-match= filter-mode=
    devices= kill= nvtx nvtx-include= nvtx-exclude= nvtx-push-pop-scope= profile-from-start= disable-profiler-start-stop
    target-processes= target-processes-filter= replay-mode= app-replay-match= app-replay-mode= graph-profiling=
    cache-control= clock-control= mode= mps= communicator= config-file= null-stdin check-exit-code= export=
    force-overwrite import= log-file= quiet csv page= print-details= print-metric-name= print-units= print-fp
    print-kernel-base= print-summary= summary= units= details-all fp list-sets list-sections list-chips list-metrics
    query-metrics query-metrics-mode= query-metrics-collection= chips= dry-run chip=
"""
_WITHOUT_EFFECT = {
    "that is how cuptiprof behaves anyway": "forward-signals disable-extra-suffixes",
    "figures by source line come from `cuptiprof run --source`": (
        "import-source= import-sass= source-folders= resolve-source-file= print-source="
    ),
    "cuptiprof has findings in place of rules": "apply-rules= rule= list-rules print-rule-details",
    "cuptiprof never touches the GPU's settings": "pipeline-boost-state=",
    "no call stacks are collected": "call-stack call-stack-type=",
    "kernels keep their own names": "rename-kernels= rename-kernels-export= rename-kernels-path= print-nvtx-rename=",
    "nothing is sampled here; see `cuptiprof timeline`": """
        pm-sampling-interval= pm-sampling-buffer-size= pm-sampling-max-passes= warp-samples-per-interval=
        disable-pm-warp-sampling warp-sampling-interval= warp-sampling-max-passes= warp-sampling-buffer-size=
        sampling-interval= sampling-max-passes= sampling-buffer-size=""",
    "only totals over the GPU are kept": "print-metric-instances= print-metric-attribution",
    "it sets up ncu itself": """
        port= max-connections= injection-path-32= injection-path-64= support-32bit verbose app-replay-buffer=
        range-replay-options= section-folder-restore open-in-ui mps-num-clients= mps-timeout=
        communicator-tcp-hostname= communicator-tcp-port= communicator-tcp-num-peers= communicator-shmem-num-peers=
        metric-distribution-groups=""",
}
_REFUSED = {
    "Choose by NVTX range instead.": "native-include= native-exclude= python-include= python-exclude=",
    "Choose ranges with --launch-skip and --launch-count instead.": "range-filter=",
    "Use --replay-mode application, which replays no launch.": """
        lockstep-kernel-launch lockstep-nvtx-include= lockstep-nvtx-exclude=""",
    "Put its options on the command line.": "config-file-path=",
    "Start cuptiprof on that host.": "hostname=",
    "Set LD_PRELOAD in the command: `env LD_PRELOAD=... ./app`.": "preload-library=",
}
_SHORT = {
    "h": "help", "v": "version", "p": "port", "k": "kernel-name", "c": "launch-count", "s": "launch-skip",
    "o": "export", "f": "force-overwrite", "i": "import",
}  # fmt: skip
_OLDER = {"summary": "print-summary", "units": "print-units", "fp": "print-fp", "kernel-regex-base": "kernel-name-base"}
_SWITCHES = {"on": True, "yes": True, "1": True, "true": True, "off": False, "no": False, "0": False, "false": False}


def _by_option(table: dict[str, str]) -> dict[str, str]:
    return {name.rstrip("="): words for words, names in table.items() for name in names.split()}


_LONG = " ".join((_OBEYED, *_WITHOUT_EFFECT.values(), *_REFUSED.values())).split()


@dataclass(frozen=True)
class Arguments:
    """Each option's values under its long name, in the order given."""

    options: dict[str, list[str]]
    command: list[str]

    @classmethod
    def parse(cls, words: Sequence[str]) -> Arguments:
        """As for ncu, a long option may be cut short, and the first other word begins the program."""
        short = "".join(letter + ":" * (f"{name}=" in _LONG) for letter, name in _SHORT.items())
        try:
            pairs, command = getopt.getopt(list(words), short, _LONG)
        except getopt.GetoptError as error:
            known = [name.rstrip("=") for name in _LONG]
            near = [] if error.opt in (*known, *_SHORT) else difflib.get_close_matches(error.opt, known, 3)
            advice = f"Did you mean --{' or --'.join(near)}?" if near else "`cuptiprof ncu --help` lists the options."
            raise InputError(f"In ncu's command line, {error.msg}. {advice}") from None
        if command and command[0].startswith("@"):
            return cls.parse([*words[: -len(command)], *_response_file(command[0][1:]), *command[1:]])
        options: dict[str, list[str]] = {}
        for given, value in pairs:
            name = given[2:] if given.startswith("--") else _SHORT[given[1]]
            options.setdefault(_OLDER.get(name, name), []).append(value)
        for name, advice in _by_option(_REFUSED).items():
            if name in options:
                raise InputError(f"--{name} cannot be obeyed, and the result would be wrong without it. {advice}")
        return cls(options, command)

    def __contains__(self, name: str) -> bool:
        return name in self.options

    def all(self, name: str) -> list[str]:
        return self.options.get(name, [])

    def last(self, name: str) -> str | None:
        return self.options[name][-1] if name in self else None

    def choice(self, name: str, *allowed: str) -> str:
        """The first that is allowed is the default."""
        return self._among(name, allowed) or allowed[0]

    def switch(self, name: str, *, default: bool) -> bool:
        return _SWITCHES.get(self._among(name, _SWITCHES) or "", default)

    def only(self, name: str, supported: str, advice: str) -> None:
        """Refuses each of an option's values but one."""
        if (value := self.last(name)) is not None and value.lower() != supported:
            raise InputError(f"--{name} {shown(value)} cannot be obeyed: only {supported} can. {advice}")

    def notes(self) -> list[str]:
        """A line for each option that has no effect."""
        reasons = _by_option(_WITHOUT_EFFECT)
        return [f"--{name} has no effect: {reasons[name]}." for name in self.options if name in reasons]

    def _among(self, name: str, allowed: Collection[str]) -> str | None:
        if (value := self.last(name)) is not None and value.lower() not in allowed:
            raise InputError(f"--{name} is {shown(value)}. Choose from {', '.join(allowed)}.")
        return value and value.lower()


def _response_file(path: str) -> list[str]:
    try:
        words = shlex.split(read_text(path), comments=True)
    except ValueError as error:
        raise InputError(f"The options in {shown(path, 200)} cannot be read: {str(error).lower()}.") from None
    if any(word.startswith("@") for word in words):
        raise InputError(f"{shown(path, 200)} names another file of options. Put them all in one.")
    return words


def option_help() -> str:
    def listed(names: str) -> str:
        return " ".join(f"--{name.rstrip('=')}" for name in names.split())

    return "\n\n".join(
        [
            f"Obeyed: {listed(_OBEYED)}",
            f"Taken with a note, and no effect: {listed(' '.join(_WITHOUT_EFFECT.values()))}",
            f"Refused: {listed(' '.join(_REFUSED.values()))}",
        ]
    )
