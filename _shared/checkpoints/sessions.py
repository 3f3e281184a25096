"""Another runtime's sessions as a source. A session has one checkpoint: how it stands now."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from ..databases.batches import pages_of
from ..display.text import BriefLabel
from ..display.values import as_text
from ..events.coverage import Coverage
from ..events.drafts import Draft, Recorded, thread_of
from ..events.records import ASSISTANT, ERROR, INTERRUPT, STEP, SYSTEM, TOOL, UNANSWERED, USER, Event, Note, Status
from ..events.threads import Thread, digest_of_stored
from ..events.verdicts import Verdicts
from ..files.json_stream import parsed
from ..sessions.session import Session, SessionStore
from ..sessions.tables import TableStore
from ..times import from_epoch
from .records import (
    Checkpoint,
    Field,
    HistoryLine,
    Storage,
    StoredThread,
    Task,
    ThreadFilter,
    ThreadList,
    ThreadStore,
    ThreadSummary,
    errors_of,
)

_LATEST = "latest"
_PAGE = 100


class SessionSource(ThreadStore):
    def __init__(self, store: SessionStore, place: str, verdicts: Verdicts, hidden: str | None = None) -> None:
        self.store = store
        self.verdicts = verdicts
        self.part = f"{store.label} of {store.runtime}"
        self._label = f"{place}, {self.part}"
        self.hidden = hidden
        self.can_be_read_in_slices = isinstance(store, TableStore) and store.stays_current

    def origin(self) -> dict[str, str]:
        decoder = self.store.decoder
        label = BriefLabel(decoder.label) if decoder.is_own else decoder.label
        return {"source": self._label, "decoder": label, "runtime": BriefLabel(self.store.runtime, "")}

    def thread(self, thread_id: str, namespace: str = "", depth: int | None = None) -> StoredThread:
        return next(self._stored([thread_id] if thread_id in self._times else []), _NoSession())

    def threads(self, wanted: ThreadFilter) -> ThreadList:
        names = [name for name, time in self._times.items() if time is None or wanted.is_in_age_range(time)]
        matching = (thread.summary() for thread in self._stored(names) if _is_wanted(thread, wanted))
        found = list(itertools.islice(matching, wanted.limit + 1))
        return ThreadList(found[: wanted.limit], len(names), has_more=len(found) > wanted.limit)

    def threads_starting(self, prefix: str) -> list[str]:
        return [name for name in self._times if name.startswith(prefix)][:10]

    def describe(self, coverage: Coverage) -> None:
        coverage.label = f"sessions in {self._label}"
        coverage.can_tell |= self.store.can_tell
        coverage.hidden = self.hidden
        coverage.limit(f"{self.store.runtime}: {self.store.cannot_tell}")

    def thread_ids(self, since: datetime | None) -> list[str]:
        return [name for name, time in reversed(self._times.items()) if not since or time is None or time >= since]

    def versions(self, thread_ids: Sequence[str]) -> dict[str, str]:
        return {name: digest_of_stored(parts) for name, parts in self.store.versions(thread_ids).items()}

    def version_now(self, thread_id: str) -> str | None:
        if not (isinstance(self.store, TableStore) and self.store.stays_current and thread_id in self._times):
            return None
        return self.versions([thread_id]).get(thread_id, "")

    def release(self) -> None:
        if isinstance(self.store, TableStore):
            self.store.release()

    def read(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Thread]:
        own = Coverage()
        for session in self.store.read(thread_ids, own):
            thread = _whole(session)
            coverage.remarks |= own.remarks
            coverage.limits |= own.limits
            own.remarks.clear()
            own.limits.clear()
            if not self.store.decoder.is_own:  # not in `describe`, since asking imports the runtime
                coverage.remark(f"decoder: {self.store.decoder.label}")
            yield thread

    def events(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Draft]:
        """For sessions that are files, and so are read among logs."""
        coverage.limit(f"{self.store.runtime}: {self.store.cannot_tell}")
        for session in self.store.read(thread_ids, coverage):
            yield from session.events

    @cached_property
    def _times(self) -> dict[str, datetime | None]:
        return dict(self.store.threads())

    def _stored(self, names: Sequence[str]) -> Iterator["_SessionThread"]:
        for page in pages_of(names, _PAGE):
            for session in self.store.read(page, Coverage()):
                thread = self.verdicts.marked(_whole(session))
                yield _SessionThread(session, thread, self._times[session.thread_id], self.store.cannot_tell)


class _NoSession(StoredThread):
    def __init__(self) -> None:
        self.ids = []
        self.complete = True

    def checkpoint(self, checkpoint_id: str) -> Checkpoint:
        raise KeyError(checkpoint_id)

    def history(self, ids: Sequence[str]) -> Iterator[HistoryLine]:
        return iter(())


class _SessionThread(StoredThread):
    def __init__(self, session: Session, thread: Thread, time: datetime | None, cannot_tell: str) -> None:
        self.session = session
        self.thread = thread
        self.cannot_tell = cannot_tell
        self.ids = [_LATEST]
        self.complete = True
        self.events = [event for event in self.thread.events if event.branch is None]
        self.error_count = sum(event.kind == ERROR for event in self.events)
        self.time = time or from_epoch(self.thread.last_time)

    def summary(self) -> ThreadSummary:
        status = self.thread.status
        task = next(iter(self._tasks()), None)
        detail = None
        if task and status in (Status.FAILED, Status.INTERRUPTED):
            detail = f"{task.node}: {task.error}" if task.error else f"at {task.node}"
        elif status is Status.NO_OUTCOME and not self._due():
            detail = self.thread.reason
        earlier = max(0, self.error_count - 1) if status is Status.FAILED else self.error_count
        return ThreadSummary(
            self.thread.id, status, self.time, next=self._due(), detail=detail, earlier_failures=earlier
        )

    def warnings(self) -> list[str]:
        skipped = [f"skipped {doubt}" for doubt in sorted(self.thread.doubts, key=lambda doubt: not doubt.loses_data)]
        return [f"a session keeps only its present state; {self.cannot_tell}", *skipped]

    def checkpoint(self, checkpoint_id: str) -> Checkpoint:
        state = {**self.session.state, "messages": list(_messages(self.events))}
        fields = {
            key: Field(Storage.NULL if value is None else Storage.VALUE, value, known=True)
            for key, value in sorted(state.items())
        }
        metadata = self.session.conversation.metadata or {}
        status = self.thread.status
        return Checkpoint(
            _LATEST, self.time, fields, next=self._due(), tasks=self._tasks(), status=status, metadata=metadata
        )

    def history(self, ids: Sequence[str]) -> Iterator[HistoryLine]:
        return (HistoryLine(id_, self.time, None, None, errors=errors_of(self._tasks())) for id_ in ids)

    def _due(self) -> tuple[str, ...] | None:
        last = self.events[-1] if self.events else None
        return (last.name or "",) if last and last.kind == STEP and last.outcome == UNANSWERED else None

    def _tasks(self) -> tuple[Task, ...]:
        """What waits for an answer, and the last error, even if the session went on after it."""
        tasks = []
        if self.thread.status is Status.INTERRUPTED:
            waiting = [event for event in self.events if event.kind == INTERRUPT and event.outcome == UNANSWERED]
            tasks = [Task(str(event.seq), event.name or "", interrupts=(parsed(event.text),)) for event in waiting]
        if last := next(filter(_is_failure, reversed(self.events)), None):
            place = last.name if last.kind == TOOL else last.path
            went_on = "" if self.thread.status is Status.FAILED else f" (in turn {last.turn}; the session went on)"
            tasks.append(Task(str(last.seq), place or "the run", error=f"{last.text or as_text(last.result)}{went_on}"))
        return tuple(tasks)


def _whole(session: Session) -> Thread:
    """A store reads one session at a time, so what it has skipped since the one before is this one's."""
    events = session.events  # first: ending the session may skip something too
    skipped = session.coverage.skipped
    doubts = tuple(skipped.found.values())
    skipped.found.clear()
    return thread_of(session.thread_id, events, Recorded(doubts=doubts))


def _is_wanted(stored: _SessionThread, wanted: ThreadFilter) -> bool:
    if stored.time is not None and not wanted.is_in_age_range(stored.time):
        return False
    if wanted.statuses and stored.thread.status not in wanted.statuses:
        return False
    return stored.error_count > 0 or not wanted.with_errors


def _is_failure(event: Event) -> bool:
    return event.kind == ERROR or (event.kind == TOOL and event.outcome == ERROR)


def _messages(events: Sequence[Event]) -> Iterator[dict[str, Any]]:
    """The conversation itself, without its inner agents, in OpenAI's chat form."""
    own = [event for event in events if "/" not in (event.path or "")]
    calls: dict[int, list[Event]] = {}
    for event in own:
        if event.asked_by:
            calls.setdefault(event.asked_by.seq, []).append(event)
    for event in own:
        if event.kind in (USER, SYSTEM):
            yield {"role": event.kind, "content": event.text}
        elif event.kind == ASSISTANT:
            asked = calls.get(event.seq, [])
            listed = [{"id": call.call_id, "name": call.name, "args": call.arguments} for call in asked]
            yield {"role": "assistant", "content": event.text, "tool_calls": listed, "finish_reason": event.stop_reason}
            for call in asked:
                if call.result is not None and Note.RAISED not in call.notes:
                    yield {"role": "tool", "tool_call_id": call.call_id, "name": call.name, "content": call.result}
