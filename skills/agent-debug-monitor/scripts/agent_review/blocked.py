"""Threads that cannot resume, by their first cause."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from _shared import times
from _shared.analysis.facts import Table
from _shared.analysis.rules import Rules
from _shared.backend.guard.account import in_guarded_child
from _shared.checks.resuming.judging import judge_threads
from _shared.checks.resuming.verdicts import BLOCKED, UNKNOWN, Reason, Verdict
from _shared.display.text import counted
from _shared.display.wording import Id, Joined, Line, Listed, Text
from _shared.errors import SkillError
from _shared.events.coverage import Ability
from _shared.events.records import ERROR, INTERRUPT, OK, SYSTEM, UNANSWERED, Event, Note, Status
from _shared.events.threads import Thread

from .leads import NAMED, Lead, NotChecked, Sighting, Weight
from .records import Records

_NOT_LANGGRAPH = "only LangGraph's checkpoints can be judged"


class OpenThread(NamedTuple):
    """One that resume would judge. `call` is its first that has no result."""

    thread_id: str
    status: str
    call: str | None
    call_time: float | None
    call_turn: int | None
    cause: str | None  # of that
    failed_turns: int  # after that call's
    has_gone_on: bool  # the model has replied in a later turn, and the thread is finished


def _open_thread_of(thread: Thread, _rules: Rules) -> list[OpenThread]:
    call = next((call for call in thread.tool_calls if call.outcome == UNANSWERED and not call.branch), None)
    if call is None:
        is_open = thread.status is not Status.FINISHED or thread.doubts or _may_be_refused(thread)
        return [OpenThread(thread.id, thread.status, None, None, None, None, 0, False)] if is_open else []
    failed = {event.turn for event in thread.events if event.kind == ERROR and event.turn > call.turn}
    has_replied = any(reply.turn > call.turn for reply in thread.model_calls)
    has_gone_on = has_replied and not failed and thread.status is Status.FINISHED
    cause = _why_unanswered(call, thread)
    return [OpenThread(thread.id, thread.status, call.name, call.time, call.turn, cause, len(failed), has_gone_on)]


def _may_be_refused(thread: Thread) -> bool:
    """A result that is late or has no call, an id that is used again, or a later system message."""
    calls = thread.tool_calls
    return (
        any(call.asked_by is None or call.asked_by.turn != call.turn for call in calls)
        or len({call.call_id for call in calls}) < len(calls)
        or any(event.kind == SYSTEM and event.turn > 1 and Note.PROMPT not in event.notes for event in thread.events)
    )


def _why_unanswered(call: Event, thread: Thread) -> str:
    if call.asked_by and call.asked_by.bad_stop:
        return "the reply that made it was cut off or malformed"
    after = [event for event in thread.events if event.seq > call.seq and event.turn == call.turn]
    if any(event.kind == INTERRUPT and event.outcome != OK for event in after):
        return "it waited for an answer, and got none"
    if any(event.kind == ERROR for event in after):
        return "its run failed"
    if any(event.outcome == UNANSWERED for event in after):
        return "its run was cancelled or killed"
    return "it was never run"


OPEN_THREADS = Table("open_threads", OpenThread, _open_thread_of)


class _Judged(NamedTuple):
    blocked: Sequence[tuple[Verdict, OpenThread]] = ()
    doubts: Sequence[Line] = ()


def _judged(records: Records) -> _Judged:
    """In a child: it imports the graph, after which the other detectors could run no git."""
    threads = {row[0]: OpenThread(*row) for row in records.facts.rows("SELECT * FROM open_threads")}
    verdicts = None
    if threads and Ability.DUE_STEPS in records.activity.coverage.can_tell and records.is_of_checkpoints:
        try:
            verdicts = in_guarded_child(functools.partial(judge_threads, records.backend, list(threads)))
        except SkillError as error:
            return _Judged(doubts=[error.cause])
    if verdicts is None:
        count = sum(bool(thread.call) or thread.status == Status.INTERRUPTED for thread in threads.values())
        doubt = f"{counted(count, 'thread')} with a question or a call that is unanswered: {_NOT_LANGGRAPH}"
        return _Judged(doubts=[doubt] if count else [])
    unknown = Counter(_first(verdict, UNKNOWN) for verdict in verdicts if verdict.verdict == UNKNOWN)
    return _Judged(
        [(verdict, threads[verdict.thread_id]) for verdict in verdicts if verdict.verdict == BLOCKED],
        [f"{counted(unknown.total(), 'thread')}: {reason}" for reason, _ in unknown.most_common(1)],
    )


def _first(verdict: Verdict, weight: str) -> Reason:
    return next(reason for reason in verdict.reasons if reason.weight == weight)


class _Cause(NamedTuple):
    kind: str  # resume's
    of_call: str | None  # why a call has no result, where that is the reason
    has_gone_on: bool


def cannot_resume(records: Records) -> Iterator[Lead | NotChecked]:
    judged = _judged(records)
    records.blocked_threads = {verdict.thread_id for verdict, _ in judged.blocked}
    yield from map(NotChecked, judged.doubts)
    by_cause = defaultdict(list)
    for verdict, thread in judged.blocked:
        reason = _first(verdict, BLOCKED)
        is_of_call = reason.unanswered_call is not None and reason.unanswered_call == thread.call
        cause = _Cause(reason.kind, thread.cause if is_of_call else None, is_of_call and bool(thread.has_gone_on))
        by_cause[cause].append((verdict, thread))
    for cause, blocked in by_cause.items():
        yield _blocked_lead(cause, blocked)


def _blocked_lead(cause: _Cause, blocked: list[tuple[Verdict, OpenThread]]) -> Lead:
    blocked.sort(key=lambda pair: (-pair[1].failed_turns, -len(pair[0].reasons)))  # who was hurt most comes first
    sightings = []
    ends = []
    for verdict, thread in blocked:
        end = times.epoch_seconds(verdict.time)
        sightings.append(Sighting(verdict.thread_id, time=thread.call_time if cause.of_call else end))
        ends.append(end)
    evidence = [_first_cause(thread) if cause.of_call else _reasons(verdict) for verdict, thread in blocked[:NAMED]]
    if len(blocked) > NAMED:
        evidence.insert(1, Text("among them: {}", Listed(Id(other.thread_id) for other in sightings[1:NAMED])))
    if cause.of_call:
        names = [thread.call or "" for _, thread in blocked]
    else:
        names = [node for verdict, _ in blocked for node in verdict.due]
    count = counted(len(blocked), "thread")
    start = f"{count} went on, although" if cause.has_gone_on else f"{count} cannot resume:"
    return Lead(
        kind="cannot resume",
        key=repr(tuple(cause)),
        weight=Weight.STEADY if cause.has_gone_on else Weight.BROKEN,
        summary=Text("{} {:.200}{}", start, cause.kind, f", as {cause.of_call}" if cause.of_call else ""),
        count=len(blocked),
        sightings=sightings,
        first_seen=min(filter(None, (sighting.time for sighting in sightings)), default=None),
        last_seen=max(filter(None, ends), default=None),
        goes_on=True,
        names=[name for name, _ in Counter(names).most_common()],
        evidence=evidence,
        skill=["resume", f"--thread-id={sightings[0].thread_id}"] if len(blocked) == 1 else ["resume"],
    )


def _first_cause(thread: OpenThread) -> Line:
    when = Text(" at {}", times.from_epoch(thread.call_time)) if thread.call_time else None
    later = f"; {counted(thread.failed_turns, 'later turn')} failed" if thread.failed_turns else None
    call = Text("{}: it began with the call of {:.80} in turn {}", Id(thread.thread_id), thread.call, thread.call_turn)
    return Joined(call, when, later)


def _reasons(verdict: Verdict) -> Line:
    """What the summary does not say of it."""
    first, *others = (reason for reason in verdict.reasons if reason.weight == BLOCKED)
    more = "; ".join(other.kind for other in others) or first.detail
    standing = Text("{}: {} at {}", Id(verdict.thread_id), verdict.status, verdict.time)
    return Joined(standing, Text("; {:.140}", more) if more else None)
