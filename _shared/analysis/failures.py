"""What went wrong in each thread, and the same failure across threads."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..display.masking import mask_text
from ..display.notes import NOTE_WORDS
from ..display.values import as_text
from ..events.records import ASSISTANT, ERROR, INTERRUPT, OK, STEP, TOOL, UNANSWERED, Event, Note
from .old_splits import Splits

RAISED, FAILED_CALL, BAD_REPLY, STOPPED = "error", "tool", "reply", "stopped"
_NEVER_FINISHED = "was due, and never finished: cancelled, killed, at a limit or a breakpoint, or still running"
_NO_RESULT = "the call never got a result"
_KEPT = 1000
_VARYING = re.compile(
    r"[\w.+-]+@[\w-]+\.[\w.]+|\b(?:call|toolu|req|msg|run|chatcmpl)[-_][\w-]{6,}"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<![\w-])[\w-]*\d[\w-]*(?:[.:,]\d\w*)*"
    r"|(?:(?<=[Rr]equest[ =])|(?<=[ _][Ii][Dd][ =])|(?<=[ _][Ii][Dd]: ))(?:[A-Z]{6,}|[a-f]{6,})\b"
)
GroupKey = tuple[str, str | None, str | None, str]  # kind, path, tool, message


@dataclass(slots=True)
class Failure:
    kind: str
    path: str | None
    tool: str | None
    text: str
    thread_id: str
    turn: int
    seq: int
    time: float | None
    value: str | None  # of the key to split by
    metadata: Mapping[str, Any] | None
    arguments: Any = None
    call_id: str | None = None
    is_recovered: bool = False
    reply: str | None = None  # the last of its turn, after it
    follows: GroupKey | None = None  # the first failure of its thread, if that is another

    @property
    def key(self) -> GroupKey:
        return self.kind, self.path, self.tool, message_of(self.text)


@dataclass(slots=True)
class _Thread:
    failures: list[Failure] = field(default_factory=list)
    unanswered: list[Failure] = field(default_factory=list)
    raised: dict[str | None, Event] = field(default_factory=dict)  # calls, by id
    waiting_turn: int | None = None


class Failures:
    def __init__(self, splits: Splits) -> None:
        self.splits = splits
        self.first: float | None = None
        self.last: float | None = None
        self.last_turns: dict[str, int] = {}  # of every thread
        self.unread_ends: set[str] = set()  # the threads whose last record cannot be read
        self._threads: dict[str, _Thread] = {}  # those with trouble

    def read(self, events: Iterable[Event]) -> None:
        for event in events:
            value = self.splits.value_of(event)
            if event.turn > self.last_turns.get(event.thread_id, -1):
                self.last_turns[event.thread_id] = event.turn
            if Note.NEXT_IS_LOST in event.notes:
                self.unread_ends.add(event.thread_id)
            elif not event.branch:
                self.unread_ends.discard(event.thread_id)
            if event.time is not None:
                self.first = min(event.time, self.first or event.time)
                self.last = max(event.time, self.last or 0)
            if thread := self._threads.get(event.thread_id):
                _follow_up(thread, event)
            if event.kind == ERROR or event.outcome not in (None, OK) or (event.notes and event.bad_stop):
                self._add(self._threads.setdefault(event.thread_id, _Thread()), event, value)

    def groups(self) -> dict[GroupKey, list[Failure]]:
        """The most frequent first, each with its failures by time."""
        groups: dict[GroupKey, list[Failure]] = {}
        for thread_id, thread in self._threads.items():
            failures = sorted(self._settled(thread_id, thread), key=lambda failure: failure.seq)
            for failure in failures:
                failure.follows = failures[0].key if failure.key != failures[0].key else None
                groups.setdefault(failure.key, []).append(failure)
        for failures in groups.values():
            failures.sort(key=lambda failure: failure.time or 0)
        return dict(sorted(groups.items(), key=lambda pair: -len(pair[1])))

    def _add(self, thread: _Thread, event: Event, value: str | None) -> None:
        def failure(kind: str, text: str) -> Failure:
            tool = event.name if event.kind == TOOL else None
            place = event.path or tool or event.agent
            where = event.thread_id, event.turn, event.seq, event.time
            return Failure(
                kind, place, tool, text[:_KEPT], *where, value=value, metadata=event.metadata, arguments=event.arguments
            )

        if event.kind == ERROR:
            error = failure(RAISED, event.text or "")
            error.call_id = event.call_id
            error.is_recovered = Note.CAUGHT in event.notes or Note.RECOVERED in event.notes
            thread.failures.append(error)
        elif event.kind == TOOL and Note.RAISED in event.notes:
            thread.raised[event.call_id] = event
        elif event.kind == TOOL and event.outcome == ERROR:
            thread.failures.append(failure(FAILED_CALL, as_text(event.result or "failed, with no text")))
        elif event.kind == TOOL and event.outcome == UNANSWERED:
            thread.unanswered.append(failure(STOPPED, _NO_RESULT))
        elif event.bad_stop:
            reason = f" (stop_reason {event.stop_reason})" if event.stop_reason else ""
            thread.failures.append(failure(BAD_REPLY, f"{NOTE_WORDS[event.bad_stop]}{reason}"))
        elif event.kind == INTERRUPT:
            thread.waiting_turn = event.turn
        elif event.kind == STEP and event.outcome == UNANSWERED:
            thread.failures.append(failure(STOPPED, _NEVER_FINISHED))

    def _settled(self, thread_id: str, thread: _Thread) -> Iterator[Failure]:
        """One cause is one failure: not also the steps around it that it stopped, nor the calls that it left open."""
        ended = [
            failure for failure in thread.failures if failure.kind in (RAISED, STOPPED) and not failure.is_recovered
        ]
        for failure in thread.failures:
            if call := thread.raised.get(failure.call_id) if failure.call_id else None:
                failure.tool = call.name
                failure.arguments = call.arguments
                failure.value = call.name if self.splits.key == "tool" else failure.value
            causes = (other for other in ended if other.turn == failure.turn and other.seq < failure.seq)
            if failure.kind != STOPPED or not any(
                other.kind == RAISED or _is_inside(other, failure) for other in causes
            ):
                yield failure
        explained = {failure.turn for failure in ended}
        if thread.waiting_turn == self.last_turns[thread_id] or thread_id in self.unread_ends:
            explained.add(self.last_turns[thread_id])
        yield from (call for call in thread.unanswered if call.turn not in explained)


def title_of(key: GroupKey) -> str:
    kind, path, tool, message = key
    place = f"{path} ({tool})" if tool and tool != path else path
    return f"{kind} in {place or 'the run'}: {message}"


def _follow_up(thread: _Thread, event: Event) -> None:
    if event.kind not in (TOOL, ASSISTANT):
        return
    for failure in thread.failures[-20:]:
        if failure.turn != event.turn or failure.seq > event.seq:
            continue
        if event.kind == ASSISTANT and event.text and not event.requests:
            failure.reply = event.text[:_KEPT]
        elif event.kind == TOOL and event.name == failure.tool and event.outcome == OK:
            failure.is_recovered = True


def _is_inside(inner: Failure, outer: Failure) -> bool:
    return (inner.path or "").startswith(f"{outer.path}/")


@functools.lru_cache(maxsize=10_000)
def message_of(text: str) -> str:
    """Without ids and numbers. Secrets go first: with its digits replaced, one might not be recognised."""
    return _VARYING.sub("#", " ".join(mask_text(text).split()))[:300]
