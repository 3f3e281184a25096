"""Another runtime's sessions as a source. A session has one checkpoint: how it stands now."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from ..display.text import Usual
from ..display.values import as_text
from ..events import records
from ..events.coverage import Ability, Coverage
from ..events.drafts import Draft
from ..events.records import Status
from ..files.json_stream import parsed
from ..sessions.session import Session, SessionStore
from ..times import from_epoch
from .langgraph.entries import in_age_range
from .records import (
    Checkpoint,
    Field,
    HistoryLine,
    Storage,
    Subgraph,
    Task,
    ThreadFilter,
    ThreadList,
    ThreadSummary,
    errors_of,
)

_LATEST = "latest"
_PAGE = 100


class SessionSource:
    def __init__(self, store: SessionStore, place: str, hidden: str | None = None) -> None:
        self.store = store
        self.place = place
        self.hidden = hidden

    @property
    def can_tell(self) -> frozenset[Ability]:
        return self.store.can_tell

    @property
    def is_best_effort(self) -> bool:
        return not self.store.decoder.is_own

    def origin(self) -> dict[str, str]:
        source = f"{self.place}, {self.store.label} of {self.store.runtime}"
        decoder = self.store.decoder
        label = Usual(decoder.label) if decoder.is_own else decoder.label
        return {"source": source, "decoder": label, "runtime": Usual(self.store.runtime, "")}

    def thread(self, thread_id: str, namespace: str = "", depth: int | None = None) -> "SessionThread":
        found = self.store.read([thread_id], Coverage()) if thread_id in self._times else iter(())
        return SessionThread(next(found, None), self._times.get(thread_id), self.store.cannot_tell)

    def threads(self, wanted: ThreadFilter) -> ThreadList:
        names = [name for name, time in self._times.items() if time is None or in_age_range(time, wanted)]
        pages = (names[start : start + _PAGE] for start in range(0, len(names), _PAGE))
        threads = (
            SessionThread(it, self._times[it.thread_id], "")
            for page in pages
            for it in self.store.read(page, Coverage())
        )
        matching = (thread.summary() for thread in threads if _is_wanted(thread, wanted))
        found = list(itertools.islice(matching, wanted.limit + 1))
        return ThreadList(found[: wanted.limit], len(names), has_more=len(found) > wanted.limit)

    def thread_ids(self, since: datetime | None) -> list[str]:
        return [name for name, time in reversed(self._times.items()) if not since or time is None or time >= since]

    def thread_count(self) -> int:
        return len(self._times)

    def threads_starting(self, prefix: str) -> list[str]:
        return [name for name in self._times if name.startswith(prefix)][:10]

    def narrowed(self, thread_ids: Sequence[str], mentions: Sequence[str], meta: Mapping[str, str]) -> Sequence[str]:
        return thread_ids

    def events(self, thread_ids: Sequence[str], coverage: Coverage) -> Iterator[Draft]:
        coverage.hidden = self.hidden
        coverage.remark(f"{self.store.runtime}: {self.store.cannot_tell}")
        for session in self.store.read(thread_ids, coverage):
            coverage.threads_read += 1
            yield from session.events

    def namespaces(self, thread_id: str) -> list[str]:
        return []

    def subgraphs(self, thread_id: str, namespaces: Sequence[str]) -> list[Subgraph]:
        return []

    def elsewhere(self, thread_id: str) -> None:
        """One store is read."""

    @cached_property
    def _times(self) -> dict[str, datetime | None]:
        return dict(self.store.threads())


class SessionThread:
    complete = True

    def __init__(self, session: Session | None, time: datetime | None, cannot_tell: str) -> None:
        self.session = session
        self.cannot_tell = cannot_tell
        self.ids = [_LATEST] if session else []
        self.events = [event for event in session.events if event.branch is None] if session else []
        self.errors = [event for event in self.events if event.kind == records.ERROR]
        self.time = time or _last_time(self.events)

    @property
    def status(self) -> Status:
        said = [event for event in self.events if event.kind != records.STEP]
        is_answered = bool(said) and said[-1].kind == records.ASSISTANT and not said[-1].requests
        if self.events and records.Note.NEXT_IS_LOST in self.events[-1].notes:
            return Status.NO_OUTCOME
        recorded = self.session.ending if self.session else None
        return Status(recorded) if recorded else Status.FINISHED if is_answered else Status.NO_OUTCOME

    def summary(self) -> ThreadSummary:
        assert self.session is not None
        task = next(iter(self._tasks()), None)
        detail = None
        if task and self.status in (Status.FAILED, Status.INTERRUPTED):
            detail = f"{task.node}: {task.error}" if task.error else f"at {task.node}"
        earlier = len(self.errors) - (self.status is Status.FAILED)
        return ThreadSummary(self.session.thread_id, self.status, self.time, detail=detail, earlier_failures=earlier)

    def warnings(self) -> list[str]:
        skipped = [f"skipped {line}" for line in self.session.coverage.skipped.lines()] if self.session else []
        return [f"a session keeps only its present state; {self.cannot_tell}", *skipped] if self.session else []

    def checkpoint(self, checkpoint_id: str) -> Checkpoint:
        assert self.session is not None
        state = {**self.session.state, "messages": list(_messages(self.events))}
        fields = {
            key: Field(Storage.NULL if value is None else Storage.VALUE, value, known=True)
            for key, value in sorted(state.items())
        }
        metadata = self.session.conversation.metadata or {}
        return Checkpoint(_LATEST, self.time, fields, tasks=self._tasks(), status=self.status, metadata=metadata)

    def history(self, ids: Sequence[str]) -> Iterator[HistoryLine]:
        return (HistoryLine(id_, self.time, None, None, errors=errors_of(self._tasks())) for id_ in ids)

    def declared_keys(self) -> None:
        """Only a graph declares keys."""

    def missing_nodes(self) -> list[str]:
        return []

    def failed_ids(self) -> None:
        """There are no earlier checkpoints."""

    def _tasks(self) -> tuple[Task, ...]:
        """What waits for an answer, and the last error, even if the session went on after it."""
        waiting = [it for it in self.events if it.kind == records.INTERRUPT and it.outcome == records.UNANSWERED]
        waiting = waiting if self.status is Status.INTERRUPTED else []
        failed = [
            it
            for it in self.events
            if it.kind == records.ERROR or (it.kind == records.TOOL and it.outcome == records.ERROR)
        ]
        tasks = [Task(str(it.seq), it.name or "", interrupts=(parsed(it.text),)) for it in waiting]
        for last in failed[-1:]:
            place = last.name if last.kind == records.TOOL else last.path
            went_on = "" if self.status is Status.FAILED else f" (in turn {last.turn}; the session went on)"
            tasks.append(Task(str(last.seq), place or "the run", error=f"{last.text or as_text(last.result)}{went_on}"))
        return tuple(tasks)


def _is_wanted(thread: SessionThread, wanted: ThreadFilter) -> bool:
    if thread.time is not None and not in_age_range(thread.time, wanted):
        return False
    if wanted.statuses and thread.status not in wanted.statuses:
        return False
    return bool(thread.errors) or not wanted.with_errors


def _last_time(events: Sequence[Draft]) -> datetime | None:
    """For a store whose rows have no time of their own."""
    return from_epoch(max((event.time for event in events if event.time), default=None))


def _messages(events: Sequence[Draft]) -> Iterator[dict[str, Any]]:
    """The conversation itself, without its inner agents, in OpenAI's chat form."""
    own = [event for event in events if "/" not in (event.path or "")]
    calls: dict[int, list[Draft]] = {}
    for event in own:
        if event.asked_by:
            calls.setdefault(event.asked_by.seq, []).append(event)
    for event in own:
        if event.kind in (records.USER, records.SYSTEM):
            yield {"role": event.kind, "content": event.text}
        elif event.kind == records.ASSISTANT:
            asked = calls.get(event.seq, [])
            listed = [{"id": call.call_id, "name": call.name, "args": call.arguments} for call in asked]
            yield {"role": "assistant", "content": event.text, "tool_calls": listed, "finish_reason": event.stop_reason}
            answered = (call for call in asked if call.result is not None and records.Note.RAISED not in call.notes)
            yield from (
                {"role": "tool", "tool_call_id": it.call_id, "name": it.name, "content": it.result} for it in answered
            )
