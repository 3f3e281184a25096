"""Writing an export, which `_shared/logs/exported.py` reads. docs/threads.md describes the file."""

import dataclasses
import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

from _shared.databases.temporary import storable
from _shared.display import Display
from _shared.display.values import Record, as_text
from _shared.events.coverage import (
    NO_ARGUMENTS,
    NO_INPUT_COUNT,
    NO_OUTPUT_COUNT,
    NO_RESULT,
    NO_TIME,
    NO_USAGE,
    Coverage,
)
from _shared.events.likeness import measures_of
from _shared.events.masked import masked_events
from _shared.events.records import Event
from _shared.events.serial import COLUMNS, FORMAT, FORMAT_KEY, column_of
from _shared.events.threads import Thread

# Every line has every column, as DuckDB needs it.
_EMPTY_LINE = dict.fromkeys([*COLUMNS, "refusal", "tools", "unmasked", "thread", "source"]) | {FORMAT_KEY: FORMAT}
_COUNTED_FROM_EVENTS = {NO_TIME, NO_USAGE, NO_INPUT_COUNT, NO_OUTPUT_COUNT, NO_ARGUMENTS, NO_RESULT}


class MaskedEvent(NamedTuple):
    original: Event
    masked: Event


class Export:
    def __init__(self, file: IO[bytes], show_secrets: bool) -> None:
        self._file = file
        self._display = Display(show_secrets)
        self._key = os.urandom(32)  # never written, so that a guess at a secret cannot be checked against a digest
        self._last_line: dict[str, Any] | None = None  # held back: the file's last gets `source`
        self._doubts_written: Counter[str] = Counter()

    def add(self, thread: Thread) -> None:
        masked = [event._replace(unmasked=None) for event in masked_events(thread.events, self._display)]
        events = list(map(MaskedEvent, thread.events, masked))
        rows = zip(*(column_of(masked, name) for name in COLUMNS), strict=True)
        for event, row, unmasked in zip(events, rows, self._unmasked(events), strict=True):
            line = _EMPTY_LINE | dict(zip(COLUMNS, row, strict=True))
            if refusal := event.original.refusal:
                line["refusal"] = self._masked_json(refusal._asdict())
            if tools := event.original.tools:
                line["tools"] = json.dumps({self._display.data(name): digest for name, digest in tools.items()})
            if unmasked:
                line["unmasked"] = json.dumps(unmasked)
            if event is events[-1]:
                line["thread"] = self._masked_json(_thread_record(thread))
            self._write_last_line()
            self._last_line = line
        for doubt in thread.doubts:
            self._doubts_written[doubt.reason] += doubt.count

    def finish(self, coverage: Coverage) -> None:
        if self._last_line or coverage.doubts():
            source = self._masked_json(_source_record(coverage, self._doubts_written))
            self._last_line = (self._last_line or _EMPTY_LINE) | {"source": source}
            self._write_last_line()

    def _write_last_line(self) -> None:
        if self._last_line:
            self._file.write(json.dumps(self._last_line).encode() + b"\n")

    def _masked_json(self, record: Mapping[str, Any]) -> Any:
        return storable(as_text(self._display.record(record)))

    def _unmasked(self, events: Sequence[MaskedEvent]) -> list[dict[str, str | int]]:
        """For each event of a thread, the measures that its masked form would not give.

        A text that becomes a digest in one event does so in all, or equal events would differ.
        """
        changed = [_changed_measures(event) for event in events]
        texts = {value for measures in changed for value in measures.values() if isinstance(value, str)}
        if texts:
            for event, measures in zip(events, changed, strict=True):
                for name, value in measures_of(event.masked).items():
                    if value in texts:
                        measures.setdefault(name, value)
        return [{name: self._digest(value) for name, value in measures.items()} for measures in changed]

    def _digest(self, measure: str | int) -> str | int:
        if isinstance(measure, int):
            return measure
        return hashlib.blake2b(measure.encode(errors="surrogatepass"), key=self._key, digest_size=16).hexdigest()


def _changed_measures(event: MaskedEvent) -> dict[str, str | int]:
    """Under the names that the masked event has, since a state's key may be a secret too."""
    original = event.original
    masked = event.masked
    if not original.unmasked and _content(original) == _content(masked):
        return {}
    before = measures_of(original)
    return {name: before[name] for name, after in measures_of(masked).items() if before.get(name, after) != after}


def _content(event: Event) -> list[Any]:
    return [event.text, event.arguments, event.result, event.writes]


def _thread_record(thread: Thread) -> dict[str, Any]:
    return {
        "status": thread.status,
        "reason": thread.reason,
        "runs": [Record(run_id=run.id, status=run.status) for run in thread.runs],
        "doubts": thread.doubts,
    }


def _source_record(coverage: Coverage, doubts_written: Counter[str]) -> dict[str, Any]:
    """Without what a reader of the file will count again: the doubts of its threads, and what its events lack."""
    doubts = [
        dataclasses.replace(doubt, count=doubt.count - doubts_written[reason])
        for reason, doubt in coverage.skipped.found.items()
        if reason not in doubts_written or doubt.count > doubts_written[reason]
    ]
    return {
        "doubts": doubts,
        "hidden": coverage.hidden,
        "can_tell": sorted(ability.name for ability in coverage.can_tell),
        "has_times_without_zone": coverage.has_times_without_zone,
        "lacks": Record({what: count for what, count in coverage.lacks.items() if what not in _COUNTED_FROM_EVENTS}),
        "notes": list(coverage.remarks),
    }
