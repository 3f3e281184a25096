"""An agent's events, from whichever source has them."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .. import times
from ..display.report import Report
from ..display.text import listed
from ..errors import WrongCall, did_you_mean
from ..events.checking import without_odd_fields
from ..events.notes import Notes
from ..events.records import Event
from ..events.selection import Selection
from ..logs.columns import check_mapping
from ..logs.dates import Dates
from ..logs.log import Log
from ..settings import Backend, Setting, checked_table
from .choosing import Choice, choose_source
from .flags import selection_of
from .readers import READERS, Reading
from .records import Record, record_of

SETTINGS: dict[str, Any] = {"files": (str, list), "columns": dict}
SETTINGS |= dict.fromkeys(("table", "source", "timezone", "date_order"), str)


class Activity:
    """Read `events()` once; after that, the rest says what was read."""

    def __init__(self, backend: Backend, args: Selection | argparse.Namespace, setting: Setting | None = None) -> None:
        self.backend = backend
        self.selection = selection = args if isinstance(args, Selection) else selection_of(args)
        self.setting = setting or backend.settings.get("activity") or Setting({}, "", backend.root)
        self.options = options = checked_table(self.setting, SETTINGS)
        self.notes = Notes()
        zone = selection.timezone or options.get("timezone")
        dates = Dates(self.notes, times.zone(zone) if zone else None, selection.date_order or options.get("date_order"))
        mapping = check_mapping({**options.get("columns", {}), **selection.columns})
        self._log = Log(self.notes, dates, mapping, selection.with_metadata or bool(selection.meta))

    def choice(self) -> Choice:
        return choose_source(self.backend, self.selection, self.options, self.setting.base)

    def events(self, *, whole_threads: bool = False) -> Iterator[Event]:
        """With `whole_threads`, events that the selection does not hold come too, where they were read anyway."""
        selection, choice = self.selection, self.choice()
        events = without_odd_fields(
            READERS[choice.kind](Reading(self.backend, selection, choice, self._log)), self.notes
        )
        if selection.thread_id is not None:
            events = self._of_thread(events, selection.thread_id)
        if whole_threads or not (selection.since or selection.until or selection.meta):
            return events
        return filter(selection.holds, events)

    def records(self, *, whole_threads: bool = False, replies: bool = True, outcomes: bool = True) -> Iterator[Record]:
        """Only the tool calls and the model calls. `replies` and `outcomes` change nothing."""
        return filter(None, map(record_of, self.events(whole_threads=whole_threads)))

    def about(self) -> dict[str, Any]:
        notes = self.notes
        forms = f" ({', '.join(sorted(filter(None, notes.forms)))})" if any(notes.forms) else ""
        selection = self.selection
        since = f", since {times.timestamp(selection.since)}" if selection.since else ""
        since += f", until {times.timestamp(selection.until)}" if selection.until else ""
        since += "".join(f", {key}={value}" for key, value in selection.meta.items())
        return {
            "source": f"{notes.label}{forms}{since}",
            "skipped": notes.skipped.lines(),
            "warnings": [*self.backend.warnings, *filter(None, [notes.hidden])],
            "notes": list(notes.remarks),
            "cannot_tell": [f"{what}: {count:,}" for what, count in notes.lacks.items()],
        }

    def report(self, data: Mapping[str, Any], lines: Sequence[str], more: str, *, is_crossed: bool = False) -> Report:
        """Where part of the input was lost or hidden, a check that found nothing has not passed."""
        doubts = self.notes.doubts()
        unknown = doubts[0] if doubts and not is_crossed else None
        return Report(data, lines, self.about(), more, check_code=1 if is_crossed else 0, unknown=unknown)

    def _of_thread(self, events: Iterator[Event], thread_id: str) -> Iterator[Event]:
        """A subagent's thread is named `session/agent`, and belongs to the session."""
        others: dict[str, None] = {}
        starting: dict[str, list[Event]] = {}  # threads whose id only starts so
        is_found, prefix = False, f"{thread_id}/"
        for event in events:
            if event.thread_id == thread_id or event.thread_id.startswith(prefix):
                is_found = True
                yield event
            elif event.thread_id.startswith(thread_id) and not is_found and len(starting) < 2:
                session = thread_id + event.thread_id.removeprefix(thread_id).partition("/")[0]
                starting.setdefault(session, []).append(event)
            elif len(others) < 1000:
                others[event.thread_id] = None
        if len(starting) == 1 and not is_found:
            yield from starting.popitem()[1]
        elif (others or starting) and not is_found:
            cause = f"{self.notes.label} has no thread {thread_id!r}{did_you_mean(thread_id, others)}"
            raise WrongCall(cause, f"it has {listed([*map(repr, dict.fromkeys((*starting, *others)))])}")
