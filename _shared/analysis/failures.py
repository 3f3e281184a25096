"""What went wrong in a thread, and the same failure across threads."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import NamedTuple

from ..display.masking import mask_text
from ..display.notes import NOTE_WORDS
from ..display.values import as_text
from ..events.records import ASSISTANT, BAD_STOPS, ERROR, INTERRUPT, OK, STEP, SYSTEM, TOOL, UNANSWERED, Event, Note
from ..events.threads import Thread
from ..events.written_calls import written_call
from ..times import from_epoch
from .common_values import Fields, plain_fields
from .facts import Facts, Table
from .findings import Finding
from .outlines import is_end_lost
from .recoveries import calls_that_raised, calls_that_relayed, ended_its_run, final_replies, recovered_in
from .rules import Rules
from .splits import values_of

RAISED = "error"
FAILED_CALL = "tool"
BAD_REPLY = "reply"
STOPPED = "stopped"

_NEVER_FINISHED = "was due, and never finished: cancelled, killed, at a limit or a breakpoint, or very slow"
_KEPT = 1000  # characters
_READ = 4000  # for a status that stands late
_BAD_STOPS = frozenset(BAD_STOPS)
_NO_SPLIT = Rules()
_WIDTH = 300
_BEFORE_A_STATUS = 200  # so that a report still has room for it
_CODE = r"(?:4[0-59]|5[0-3])\d(?![\w-]|[.,]\d)"
_LABEL = r"HTTP(?:/[\d.]+|Error|Exception)?|(?:http_?)?status(?:_?code)?|code|(?:api)?error|returned|response"
_PHRASES = "|".join(re.escape(status.phrase) for status in HTTPStatus if status >= 400)
_STATUS_FORMS = (  # a status is told from a count or an id by what stands beside it
    rf"(?i:\b(?:{_LABEL}|responded(?: with)?))\W{{1,4}}(?:[A-Z_]+_)?{_CODE}",  # "code": "UPSTREAM_503"
    rf"(?:^|(?<=: )|(?<=\(['\"])){_CODE}(?=: | [A-Z])",  # 429 Quota exceeded
    rf"(?<=Error: ){_CODE}(?=, )",  # ClientResponseError: 502, message=
    rf"(?<=\(){_CODE}(?=\))",  # An error occurred (502)
    rf"\b{_CODE}(?=\W{{1,3}}(?i:{_PHRASES}|(?:\w+ )?error\b))",  # got 404 Not Found
)
_HTTP_STATUS = re.compile("|".join(_STATUS_FORMS))
_VARYING = re.compile(
    rf"(?P<status>{_HTTP_STATUS.pattern})"
    r"|[\w.+-]+@[\w-]+\.[\w.]+|\b(?:call|toolu|req|msg|run|chatcmpl)[-_][\w-]{6,}"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<![\w-])[\w-]*\d[\w-]*(?:[.:,]\d[\w-]*)*"
    r"|(?:(?<=[Rr]equest[ =])|(?<=[ _][Ii][Dd][ =])|(?<=[ _][Ii][Dd]: ))(?:[A-Z]{6,}|[a-f]{6,})\b"
)


class Failure(NamedTuple):
    kind: str
    message: str  # with `kind`, its group
    text: str
    path: str | None
    tool: str | None
    thread_id: str
    turn: int
    seq: int
    time: float | None
    is_recovered: bool
    is_fatal: bool  # its run went no further
    reply: str | None  # with which its turn ended
    follows: str | None  # the title of its thread's first failure, if that is of another group
    value: str | None  # of the key to split by
    metadata: Fields
    arguments: Fields


@dataclass(frozen=True)
class Place:
    path: str | None
    tool: str | None
    count: int
    threads: int


@dataclass(frozen=True)
class FailureGroup:
    kind: str
    message: str
    places: Sequence[Place]  # the most frequent first


class _Trouble(NamedTuple):
    kind: str
    text: str
    event: Event

    @property
    def is_fatal(self) -> bool:
        return ended_its_run(self.event) if self.kind == RAISED else self.event.kind == STEP


def failures_of(thread: Thread, rules: Rules = _NO_SPLIT) -> list[Failure]:
    """In order. An error that a tool raised has the error's `seq`, and the call's `tool` and `arguments`."""
    suspects = [
        event
        for event in thread.events
        if event.outcome not in (None, OK) or event.kind == ERROR or not _BAD_STOPS.isdisjoint(event.notes)
    ]
    troubles = [trouble for trouble in map(_trouble_in, suspects) if trouble]
    if not troubles:
        return []
    recovered = recovered_in(thread)
    relaying_calls = calls_that_relayed(thread)
    raising_calls = {seq: calls[0] for seq, calls in relaying_calls.items()} | calls_that_raised(thread)
    echoes = {call.seq for calls in relaying_calls.values() for call in calls}
    troubles = [trouble for trouble in troubles if trouble.event.seq not in echoes]
    values = values_of(thread, rules)
    replies = final_replies(thread)
    # What the runtime says of a bad reply, in the reply's own record.
    remarks = (event for event in thread.events if event.kind == SYSTEM and event.notes)
    reasons = {(event.seq - 1, event.where): f": {event.text}" for event in remarks}
    failures: list[Failure] = []
    for trouble in _causes(thread, troubles):
        event = trouble.event
        call = event if event.kind == TOOL else raising_calls.get(event.seq)
        reply = replies.get((call or event).seq)
        whole = trouble.text + (reasons.get((event.seq, event.where), "") if trouble.kind == BAD_REPLY else "")
        text = whole[:_KEPT]
        message = message_of(whole[:_READ])
        first = failures[0] if failures else None
        is_other_group = first is not None and (first.kind, first.message) != (trouble.kind, message)
        failure = Failure(
            kind=trouble.kind,
            message=message,
            text=text,
            path=event.path or (event.name if event.kind == TOOL else event.agent),
            tool=call.name if call else None,
            thread_id=thread.id,
            turn=event.turn,
            seq=event.seq,
            time=event.time,
            is_recovered=event.seq in recovered,
            is_fatal=trouble.is_fatal,
            reply=reply.text[:_KEPT] if reply and reply.text else None,
            follows=title_of(first.kind, place_of(first), first.message) if first and is_other_group else None,
            value=values.get((call or event).seq),
            metadata=plain_fields(event.metadata),
            arguments=plain_fields(call.arguments if call else None),
        )
        failures.append(failure)
    return failures


FAILURES = Table("failures", Failure, failures_of, index="kind, message")


def find_failures(facts: Facts, since: float | None = None) -> list[Finding[FailureGroup]]:
    """The most frequent first. It needs `FAILURES`."""
    chosen = "FROM failures WHERE (?1 IS NULL OR time >= ?1)"
    groups = f"SELECT kind, message, count(*), min(time), max(time) {chosen} GROUP BY 1, 2 ORDER BY 3 DESC, min(rowid)"
    of_group = f"{chosen} AND kind = ?2 AND message = ?3"
    places_of = f"SELECT path, tool, count(*), count(DISTINCT thread_id) {of_group} GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2"
    threads_of = f"SELECT thread_id {of_group} GROUP BY 1 ORDER BY max(time) DESC, max(rowid) DESC"
    findings = []
    for kind, message, count, first, last in facts.rows(groups, since):
        places = [Place(*row) for row in facts.rows(places_of, since, kind, message)]
        threads = [thread_id for (thread_id,) in facts.rows(threads_of, since, kind, message)]
        title = title_of(kind, place_of(places[0]) if len(places) == 1 else f"{len(places):,} places", message)
        evidence = [FailureGroup(kind, message, places)]
        findings.append(Finding("failure", title, count, threads, from_epoch(first), from_epoch(last), evidence))
    return findings


def title_of(kind: str, place: str, message: str) -> str:
    return f"{kind} in {place}: {message}"


def place_of(where: Place | Failure) -> str:
    if where.path and where.tool not in (None, where.path):
        return f"{where.path} ({where.tool})"
    return where.path or where.tool or "the run"


def _trouble_in(event: Event) -> _Trouble | None:
    if Note.RUNNING in event.notes:
        return None
    if event.kind == ERROR:
        return _Trouble(RAISED, event.text or "", event)
    if event.kind == TOOL and Note.RAISED in event.notes:
        return None  # its error is an event too
    if event.kind == TOOL and event.outcome == ERROR:
        return _Trouble(FAILED_CALL, as_text(event.result or "failed, with no text"), event)
    if event.kind == TOOL and event.outcome == UNANSWERED:
        return _Trouble(STOPPED, "the call never got a result", event)
    if event.kind == STEP and event.outcome == UNANSWERED:
        return _Trouble(STOPPED, _NEVER_FINISHED, event)
    if event.kind == ASSISTANT and event.bad_stop is Note.CALL_AS_TEXT:
        tool = written_call(event.text or "")
        return _Trouble(BAD_REPLY, f"a call of {tool} written as text, so it never ran", event)
    if event.kind == ASSISTANT and event.bad_stop:
        reason = f" (stop_reason {event.stop_reason})" if event.stop_reason else ""
        return _Trouble(BAD_REPLY, f"{NOTE_WORDS[event.bad_stop]}{reason}", event)
    return None


def _causes(thread: Thread, troubles: Sequence[_Trouble]) -> Iterator[_Trouble]:
    """One cause is one failure: not also the steps around it that it stopped, nor the calls that it left open."""
    fatal = [trouble.event for trouble in troubles if trouble.is_fatal]
    ended_turns = {event.turn for event in fatal}
    last_turn = max(event.turn for event in thread.events)
    waits = [event for event in thread.events if event.kind == INTERRUPT and event.outcome not in (None, OK)]
    waiting_calls = {wait.parent_seq for wait in waits}  # an agent inside one may talk with the user for several turns
    if is_end_lost(thread) or any(wait.turn == last_turn for wait in waits):
        ended_turns.add(last_turn)
    for trouble in troubles:
        event = trouble.event
        if trouble.kind == STOPPED and event.kind == TOOL and (event.turn in ended_turns or event.seq in waiting_calls):
            continue
        if trouble.kind == STOPPED and event.kind == STEP and any(_stopped(cause, event) for cause in fatal):
            continue
        yield trouble


def _stopped(cause: Event, step: Event) -> bool:
    if cause.turn != step.turn or cause.seq >= step.seq:
        return False
    return cause.kind == ERROR or (cause.path or "").startswith(f"{step.path}/")


@functools.lru_cache(maxsize=2000)
def message_of(text: str) -> str:
    """What stays the same in an error's text from one thread to the next: no ids or numbers, but for an HTTP status.

    Secrets go first: without its digits, one may not be seen.
    """
    message = _VARYING.sub(lambda found: found["status"] or "#", " ".join(mask_text(text).split()))
    status = _HTTP_STATUS.search(message)
    if status and status.start() > _BEFORE_A_STATUS:  # aiohttp gives it after the request's headers
        return f"{message[:_BEFORE_A_STATUS]}… {status[0]}"
    return message[:_WIDTH]
