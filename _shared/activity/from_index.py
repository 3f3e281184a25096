"""A source's index during one command, and its threads where the source itself cannot be read."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .. import times
from ..backend.guard.state import guard
from ..display.masking import mask_text
from ..display.text import counted
from ..errors import SkillError
from ..events.coverage import Coverage
from ..events.masked import masked_doubt
from ..events.selection import Selection
from ..events.threads import Thread
from ..index.file import COPY, FIRST, MASKED_COPY, IndexFile
from ..index.places import Place, Request, place_for, places_of
from ..index.ties import tie_of
from ..settings import Backend
from .slices import SlicedThreads

_SOURCE = "source"


class Index:
    def __init__(self, place: Place, request: Request, tie: str) -> None:
        self.place = place
        self.request = request
        self._began = time.time()
        self.file = IndexFile(place.path, tie)
        self.first = self.file.record(FIRST)
        self.records: list[SlicedThreads] = []  # that are read through it, the first one first
        self.about: dict[str, Any] = {}  # for a report, once it has been read
        self.warning: str | None = None

    def finish(self, selection: Selection, *, has_all_records: bool) -> None:
        """After the reading: wipes what is gone from the source, and notes how it stands."""
        is_all_checked, *_ = [record.wipe_deleted() for record in self.records]
        self.file.flush()
        if has_all_records:
            self.file.wipe_records_but([record.kept.name for record in self.records if record.kept])
        if self.file.failure:
            self.warning = (
                f"the index, {self.place.age}, cannot be written ({self.file.failure}); "
                "what it lacks was read from the source, and search --drop-index removes it"
            )
        elif is_all_checked or not (selection.since or selection.until or selection.meta or selection.usual_window):
            self.place.mark_refreshed(self._began)
        self._describe(refreshed=len(self.records[0].refreshed))

    def note_source(self, coverage: Coverage) -> None:
        """What holds for all of it, for a day on which it is down."""
        source = Coverage(mask_text(coverage.label), coverage.can_tell, coverage.forms, hidden=coverage.hidden)
        source.has_times_without_zone = coverage.has_times_without_zone
        source.remarks = dict.fromkeys(map(mask_text, coverage.remarks))
        source.skipped.add_doubts(map(masked_doubt, coverage.skipped.found.values()))
        self.first.remember(_SOURCE, source)

    def in_place_of_source(self, error: SkillError, selection: Selection, coverage: Coverage) -> "KeptThreads | None":
        source: Coverage | None = self.first.recall(_SOURCE)
        if source is None or not self.first.count():
            return None
        vars(coverage).update(vars(source))
        coverage.out_of_date = (
            f"this is from the index of {counted(self.first.count(), 'thread')}, {self.place.age}"
            f"{self.request.limits}, and without other records. It cannot be refreshed: {error.cause}"
        )
        self._describe(0, is_out_of_date=True)
        return KeptThreads(self, selection, coverage)

    def _describe(self, refreshed: int, is_out_of_date: bool = False) -> None:
        self.about["index"] = {
            "path": str(self.place.path),
            "threads": self.first.count(),
            "refreshed": refreshed,
            "refreshed_at": times.from_epoch(self.place.refreshed_at),
            "is_out_of_date": is_out_of_date,
        }


def open_index(
    backend: Backend, selection: Selection, options: Mapping[str, Any], exits: contextlib.ExitStack, *, is_new: bool
) -> Index | None:
    """Before the backend's code runs: the guard lets no file be opened for writing."""
    if not selection.uses_index or guard.is_on or not places_of(backend):
        return None
    place = place_for(backend, selection, options)
    if (request := place.request()) is None:
        return None
    index = Index(place, dataclasses.replace(request, is_new=is_new), tie_of(backend, selection, options))
    exits.callback(index.file.close)
    return index


class KeptThreads:
    """A thread that holds a secret comes masked."""

    def __init__(self, index: Index, selection: Selection, coverage: Coverage) -> None:
        self._kept = index.first
        self._coverage = coverage
        last_times = self._kept.last_times()
        since = selection.since.timestamp() if selection.since and not selection.thread_id else 0
        ids = sorted(last_times, key=lambda thread_id: last_times[thread_id] or 0)
        in_window = [thread_id for thread_id in ids if (last_times[thread_id] or since) >= since]
        versions = self._kept.versions(in_window)
        self._versions = {thread_id: versions.get(thread_id, "") for thread_id in in_window}
        coverage.threads_in_window = len(in_window)
        coverage.threads_in_store = len(ids)

    def versions(self) -> Mapping[str, str]:
        return self._versions

    def read(self, ids: Sequence[str]) -> Iterator[Thread]:
        for thread_id in ids:
            version = self._versions[thread_id]
            copy = self._kept.entry(COPY, thread_id, version) or self._kept.entry(MASKED_COPY, thread_id, version)
            if copy is None:
                self._coverage.skipped.add("threads that are damaged in the index", repr(thread_id))
            else:
                thread, noted = copy
                self._coverage.add(noted)
                yield thread
