"""The events that `search --export` wrote. docs/threads.md describes the file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..display.notes import NOTE_WORDS
from ..errors import Unreadable
from ..events.coverage import Ability
from ..events.drafts import Draft, Recorded
from ..events.likeness import checked_measures
from ..events.records import STEP, Note, Refusal, Status
from ..events.serial import FORMAT, FORMAT_KEY, from_flat
from ..files.inputs import Doubt
from ..files.json_stream import parsed
from .log import FormatReader, Line, Log

_WORDS_OF_FORMAT_1 = NOTE_WORDS | {"not_a_model_call": "no model call"}
_WITH_STEPS_IN_FORMAT_1 = {Ability.STEPS, Ability.DUE_STEPS, Ability.RAISED_ERRORS, Ability.INTERRUPTS}


@dataclass(frozen=True)
class _Unlinked:
    event: Draft
    parent_seq: int
    reply_seq: int


class Exported(FormatReader):
    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.held: list[_Unlinked] = []  # of one thread, since a step comes after the events inside it
        self.has_its_end: dict[str, bool] = {}  # of each file in format 2

    def take(self, document: Any, line: Line) -> bool:
        if not isinstance(document, dict) or FORMAT_KEY not in document:
            return False
        if document[FORMAT_KEY] not in (1, FORMAT):
            cause = f"{line} has events of format {document[FORMAT_KEY]!r}, and this release reads 1 and {FORMAT}"
            raise Unreadable(cause, "update agent-debug-skills")
        self.log.coverage.has_threads_in_order = True
        try:
            if document[FORMAT_KEY] == 1:
                self._take_format_1(document)
            else:
                self._take_format_2(document, line.file)
        except (ValueError, LookupError, TypeError):
            doubt = Doubt("exported events that are damaged", loses_data=True, first=str(line))
            self.log.add_doubts(str(document.get("thread_id")), [doubt])
        return True

    def finish(self) -> None:
        self._give_thread()
        for file, has_its_end in self.has_its_end.items():
            if not has_its_end:
                self.log.coverage.skipped.add("exports that lack their last line, which says what was read", file)

    def _take_format_1(self, row: Mapping[str, Any]) -> None:
        """It has notes as words, and a run's status on its events."""
        event = from_flat(row)
        words = parsed(row.get("notes")) or ()
        event.notes = tuple(note for word in words for note in Note if _WORDS_OF_FORMAT_1[note] == word)
        event.ending = Status(row["ending"]) if row.get("ending") else None
        if event.kind == STEP:
            self.log.coverage.can_tell |= _WITH_STEPS_IN_FORMAT_1
        self._hold(event, row)

    def _take_format_2(self, row: Mapping[str, Any], file: str) -> None:
        self.has_its_end.setdefault(file, False)
        if row.get("source"):
            self._add_source(parsed(row["source"]))
            self.has_its_end[file] = True
            if row["kind"] is None:
                return
        event = from_flat(row)
        if row.get("refusal"):
            refusal = parsed(row["refusal"])
            event.refusal = Refusal(str(refusal["name"]), str(refusal["kind"]), tuple(map(str, refusal["offered"])))
        if row.get("tools"):
            event.tools = {str(name): str(digest) for name, digest in dict(parsed(row["tools"])).items()}
        if row.get("unmasked"):
            event.unmasked = checked_measures(dict(parsed(row["unmasked"])))
        self._hold(event, row)
        if row.get("thread"):
            self._record_thread(event.thread_id, parsed(row["thread"]))
            self._give_thread()

    def _hold(self, event: Draft, row: Mapping[str, Any]) -> None:
        if self.held and self.held[0].event.thread_id != event.thread_id:
            self._give_thread()
        self.held.append(_Unlinked(event, int(row.get("parent_seq") or 0), int(row.get("reply_seq") or 0)))

    def _give_thread(self) -> None:
        by_seq = {held.event.seq: held.event for held in self.held}
        for held in self.held:
            held.event.parent = by_seq.get(held.parent_seq)
            held.event.asked_by = by_seq.get(held.reply_seq)
            self.log.ready.append(held.event)
        self.held = []

    def _record_thread(self, thread_id: str, thread: Mapping[str, Any]) -> None:
        reason = None if thread["reason"] is None else str(thread["reason"])
        earlier = self.log.recorded.get(thread_id, Recorded())
        self.log.recorded[thread_id] = Recorded(Status(thread["status"]), reason, earlier.doubts)
        self.log.add_doubts(thread_id, _doubts(thread))
        statuses = {run["run_id"]: Status(run["status"]) for run in thread["runs"] if run["status"]}
        for held in self.held:
            held.event.ending = statuses.get(held.event.run_id)

    def _add_source(self, source: Mapping[str, Any]) -> None:
        coverage = self.log.coverage
        coverage.skipped.add_doubts(_doubts(source))
        if source["hidden"]:
            coverage.hidden = str(source["hidden"])
        coverage.can_tell |= {Ability[name] for name in source["can_tell"]}
        coverage.has_times_without_zone |= bool(source["has_times_without_zone"])
        for what, count in dict(source["lacks"]).items():
            coverage.lacks[str(what)] += int(count)
        for remark in source["notes"]:
            coverage.remark(str(remark))


def _doubts(record: Mapping[str, Any]) -> tuple[Doubt, ...]:
    return tuple(
        Doubt(str(doubt["reason"]), bool(doubt["loses_data"]), str(doubt["first"]), int(doubt["count"]))
        for doubt in record["doubts"]
    )
