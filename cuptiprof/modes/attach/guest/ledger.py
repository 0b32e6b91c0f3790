"""Application replay: what a process has measured in the command's earlier runs, and how this run differs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cuptiprof.cupti.collection import ImagePlace, ImageStore
from cuptiprof.cupti.keyed import KeyedImages, Slot
from cuptiprof.cupti.records import Activity
from cuptiprof.engine.assemble import Measured, in_pass_order
from cuptiprof.engine.grids import Run
from cuptiprof.errors import some
from cuptiprof.recording.nesting import OpenRange
from cuptiprof.result import Process
from cuptiprof.run.config import RunConfig
from cuptiprof.run.identity import claim_identity


@dataclass
class _Entry:
    """One range, over the runs so far."""

    cuts: str  # tells how it was cut into pieces
    records: list[list[Any]] = field(default_factory=list)  # of each run that was timed
    counts: list[dict[str, float]] = field(default_factory=list)  # of each repeat


class Ledger:
    """One process's, from its arrival until `save`."""

    def __init__(self, config: RunConfig, process: Process) -> None:
        self.run = config.run
        self.identity = claim_identity(config, process)
        self._path = Path(config.folder, f"{self.identity}.json")
        saved = json.loads(self._path.read_text()) if self._path.exists() else {}
        self._chosen: set[str] = set(saved.get("chosen", ()))  # the keys of all that the first run picked
        self._entries = {key: _Entry(**entry) for key, entry in saved.get("entries", {}).items()}
        self.reached_count: bool = saved.get("reached_count", False)  # in the first run
        self.pass_of: dict[str, int] = saved.get("pass_of", {})
        self.noise_floor: dict[str, float] = saved.get("noise_floor", {})
        images = self._path.with_suffix(".images")
        images.touch()
        store = ImageStore(images.open("r+b", buffering=0), [ImagePlace(*each) for each in saved.get("places", ())])
        slots = {key: [Slot(*slot) for slot in each] for key, each in saved.get("slots", {}).items()}
        self.images = KeyedImages(store, slots)
        self._awaited = dict.fromkeys(self._entries)
        self._unmet = set(self._entries)
        self._extra: list[str] = []
        self._cut_otherwise: list[str] = []

    def choose(self, key: str) -> None:
        self._chosen.add(key)

    def expects(self, key: str, *, all_were_chosen: bool) -> bool:
        """In a later run, whether the first one measured this. With `all_were_chosen`, it should have."""
        if all_were_chosen and key not in self._chosen:
            self._extra.append(key)
        self._unmet.discard(key)
        return key in self._entries

    @property
    def expects_more(self) -> bool:
        return bool(self._unmet)

    def join(self, left: OpenRange) -> Measured | None:
        """The range over all the runs so far, with its times pass by pass. None if its passes do not go together."""
        entry = self._entries.setdefault(left.key, _Entry(left.cuts))
        self._awaited.pop(left.key, None)
        if entry.cuts != left.cuts:
            self._cut_otherwise.append(left.key)
            del self._entries[left.key]
            return None
        whole = left.whole()
        entry.records += [list(run.all_records()) for run in whole.runs]
        entry.counts += map(dict, whole.counts)
        runs = [Run({left.grid.name: [Activity(*each) for each in records]}) for records in entry.records]
        if whole.runs:
            runs[-1] = whole.runs[0]
        return replace(whole, runs=in_pass_order(runs, len(entry.counts)), counts=list(entry.counts))

    def differences(self) -> Iterator[tuple[str, list[str]]]:
        """Each way in which this run was unlike the first, with the keys."""
        run = f"Run {self.run + 1}"
        for keys, words in (
            (list(self._awaited), f"{run} lacked what run 1 had: {{}}."),
            (self._extra, f"{run} had what run 1 lacked: {{}}."),
            (self._cut_otherwise, f"{run} overlapped other ranges with these than run 1 did: {{}}."),
        ):
            if keys:
                yield words.format(some(keys, 3, "; ")) + " Passes are never joined from unlike work.", keys

    def save(self) -> None:
        self.images.store.file.close()
        saved = {
            "chosen": list(self._chosen.union(self._extra)),  # so that a difference is told once
            "entries": {key: vars(entry) for key, entry in self._entries.items() if key not in self._awaited},
            "reached_count": self.reached_count,
            "pass_of": self.pass_of,
            "noise_floor": self.noise_floor,
            "places": self.images.store.places,
            "slots": self.images.slots,
        }
        self._path.write_text(json.dumps(saved))
