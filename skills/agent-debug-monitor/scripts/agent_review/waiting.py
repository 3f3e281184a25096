"""Threads that stand still: those that cannot resume, and those that wait for a person's answer."""

import dataclasses
import functools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from _shared import times
from _shared.analysis.facts import Table
from _shared.analysis.latency import percentile
from _shared.analysis.rules import Rules
from _shared.backend.guard.account import in_guarded_child
from _shared.checks.resuming.judging import judge_threads
from _shared.checks.resuming.verdicts import BLOCKED, UNKNOWN, Reason, Verdict
from _shared.display.text import counted
from _shared.display.wording import Id, Joined, Line, Listed, Text
from _shared.errors import SkillError
from _shared.events.coverage import Ability
from _shared.events.records import ERROR, INTERRUPT, OK, RESUME, SYSTEM, UNANSWERED, Event, Note, Status
from _shared.events.threads import Thread

from .leads import Chart, Lead, NotChecked, Sighting, Weight
from .onsets import Course, find_onset
from .records import Records

_NAMED = 3  # threads; the report names no more than these by itself
_NOT_LANGGRAPH = "only LangGraph's checkpoints can be judged"
_HOUR = 3600
_DAY = 24 * _HOUR
_FEWEST_ANSWERS = 5
_AT_ONCE = 120  # seconds: whoever usually answers this soon is the user, in the conversation
_PILED = 0.7  # of the questions; the slowest of a busy day are fewer
_PERIODS = 24  # of a chart
_APPROVING = re.compile(r'(?i)approv|sign.?off|authori[sz]|review|"(tool|action_requests?)":')
_DECISION = re.compile(r'(?i)^\W*(yes|no|ok|true|false|accept\w*|reject\w*|den(y|ied))\W*$|approv|": (true|false)')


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


class Question(NamedTuple):
    thread_id: str
    turn: int
    node: str
    time: float
    waited: float | None  # seconds until its answer. None: it still waits
    is_approval: bool  # by its words, or those of its answer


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


def _questions_of(thread: Thread, _rules: Rules) -> Iterator[Question]:
    """Those whose wait is known."""
    stops = [event for event in thread.events if event.kind in (INTERRUPT, RESUME) and not event.branch]
    for place, asked in enumerate(stops):
        if asked.kind != INTERRUPT or asked.time is None:
            continue
        node = asked.path or asked.name or "the agent"
        is_approval = bool(_APPROVING.search(f"{node} {(asked.text or '')[:300]}"))
        answer = next((event for event in stops[place:] if event.kind == RESUME), None)
        if asked.outcome == OK and answer and answer.time is not None:
            is_approval = is_approval or bool(_DECISION.search((answer.text or "")[:300]))
            yield Question(thread.id, asked.turn, node, asked.time, max(0, answer.time - asked.time), is_approval)
        elif asked.outcome == UNANSWERED and thread.status is Status.INTERRUPTED and asked.turn == thread.turn:
            yield Question(thread.id, asked.turn, node, asked.time, None, is_approval)


OPEN_THREADS = Table("open_threads", OpenThread, _open_thread_of)
QUESTIONS = Table("questions", Question, _questions_of)


class _Judged(NamedTuple):
    blocked: Sequence[tuple[Verdict, OpenThread]] = ()
    doubts: Sequence[Line] = ()


@functools.lru_cache(maxsize=1)
def _judged(records: Records) -> _Judged:
    """In a child: it imports the graph, after which the other detectors could run no git."""
    threads = {row[0]: OpenThread(*row) for row in records.facts.rows("SELECT * FROM open_threads")}
    verdicts = None
    if threads and Ability.DUE_STEPS in records.activity.coverage.can_tell and _is_a_store(records):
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


def _is_a_store(records: Records) -> bool:
    return records.activity.choice().kind == "checkpoints"


def _first(verdict: Verdict, weight: str) -> Reason:
    return next(reason for reason in verdict.reasons if reason.weight == weight)


class _Cause(NamedTuple):
    kind: str  # resume's
    of_call: str | None  # why a call has no result, where that is the reason
    has_gone_on: bool


def cannot_resume(records: Records) -> Iterator[Lead | NotChecked]:
    judged = _judged(records)
    yield from map(NotChecked, judged.doubts)
    by_cause = defaultdict(list)
    for verdict, thread in judged.blocked:
        reason = _first(verdict, BLOCKED)
        is_of_call = reason.unanswered_call is not None and reason.unanswered_call == thread.call
        cause = _Cause(reason.kind, thread.cause if is_of_call else None, is_of_call and bool(thread.has_gone_on))
        by_cause[cause].append((verdict, thread))
    for cause, blocked in by_cause.items():
        yield _blocked_lead(records, cause, blocked)


def _blocked_lead(records: Records, cause: _Cause, blocked: list[tuple[Verdict, OpenThread]]) -> Lead:
    blocked.sort(key=lambda pair: (-pair[1].failed_turns, -len(pair[0].reasons)))  # who was hurt most comes first
    sightings = []
    ends = []
    for verdict, thread in blocked:
        end = times.epoch_seconds(verdict.time)
        sightings.append(Sighting(verdict.thread_id, time=thread.call_time if cause.of_call else end))
        ends.append(end)
    evidence = [_first_cause(thread) if cause.of_call else _reasons(verdict) for verdict, thread in blocked[:_NAMED]]
    if len(blocked) > _NAMED:
        evidence.insert(1, Text("among them: {}", Listed(Id(other.thread_id) for other in sightings[1:_NAMED])))
    names = [name for verdict, thread in blocked for name in ([thread.call or ""] if cause.of_call else verdict.due)]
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


def waiting_approvals(records: Records) -> Iterator[Lead | NotChecked]:
    by_node = _questions_by_node(records)
    if records.period is None:
        return
    approvals = [question for own in by_node.values() if _are_approvals(own) for question in own]
    now = records.now if _is_a_store(records) else records.period.end  # a file says nothing of the time since
    overdue: dict[Question, Sequence[float]] = {}  # each with the waits that it was compared with
    for node, own in by_node.items():
        waiting = [question for question in own if question.waited is None]
        if not waiting:
            continue
        is_of_approvals = _are_approvals(own)
        usual = approvals if is_of_approvals and len(_waits(own)) < _FEWEST_ANSWERS else own
        waits = _waits(usual)
        if len(waits) < _FEWEST_ANSWERS:
            if is_of_approvals and now - waiting[0].time > _DAY:
                wait = times.span(now - waiting[0].time)
                yield NotChecked(Text("one has waited {} at {:.60}; too few were answered to compare", wait, node))
        elif pile := _pile(records, own, waits, records.period):
            yield pile
            continue
        elif is_of_approvals:
            overdue |= dict.fromkeys(_overdue(waiting, usual, now), waits)
        if ordinary := [question for question in waiting if question not in overdue]:
            yield _waiting_lead(records, ordinary, Weight.STEADY, Text("waiting for an answer at {:.80}", node))
    if overdue:
        yield _overdue_lead(records, overdue, now)


def _questions_by_node(records: Records) -> dict[str, list[Question]]:
    """The oldest first. A thread that cannot resume is the other detector's."""
    blocked = {verdict.thread_id for verdict, _ in _judged(records).blocked}
    by_node = defaultdict(list)
    for question in map(Question._make, records.facts.rows("SELECT * FROM questions ORDER BY time")):
        if question.waited is not None or question.thread_id not in blocked:
            by_node[question.node].append(question)
    return by_node


def _waits(questions: Sequence[Question]) -> list[float]:
    return sorted(question.waited for question in questions if question.waited is not None)


def _are_approvals(questions: Sequence[Question]) -> bool:
    """Or else they are put to the user, who is free to leave."""
    answered = [question for question in questions if question.waited is not None]
    if answered and statistics.median(_waits(answered)) < _AT_ONCE:
        return False
    return 2 * sum(question.is_approval for question in answered or questions) > len(answered or questions)


def _pile(records: Records, questions: Sequence[Question], waits: Sequence[float], period: times.Period) -> Lead | None:
    """From some time on, most go unanswered. Those asked too lately to tell are left out."""
    due_by = period.end - max(percentile(waits, 0.99), _HOUR / 4)
    due = [question for question in questions if question.time <= due_by]
    left = [question for question in due if question.waited is None]
    onset = find_onset([each.time for each in left], [each.time for each in due], records.release_times)
    if onset is None or onset.is_loss or onset.hits < _PILED * onset.tries:
        return None
    goes_on = onset.course is not Course.BURST
    last = period.end if goes_on else onset.last
    piled = [question for question in questions if question.waited is None and onset.first <= question.time <= last]
    shares = f"{onset.hits:,} of {onset.tries:,} are late, against {onset.other_hits:,} of {onset.other_tries:,}"
    usual = f"{shares} at other times; an answer usually takes {times.span(statistics.median(waits))}"
    summary = Text("{} pile up unanswered at {:.80}", counted(len(piled), "thread"), piled[0].node)
    lead = _waiting_lead(records, piled, Weight.BROKEN, summary, usual)
    change = times.Period(onset.after, onset.by)
    return dataclasses.replace(lead, change=change, goes_on=goes_on, chart=_chart(due, period))


def _overdue(waiting: Sequence[Question], usual: Sequence[Question], now: float) -> list[Question]:
    """Nobody may answer at night, so within a day one counts only once a much later one has been answered."""
    waits = _waits(usual)
    limit = max(5 * waits[-1], 10 * percentile(waits, 0.9), _HOUR)
    last_answered = max(question.time for question in usual if question.waited is not None)
    asked_by = max(last_answered - limit, now - max(limit, _DAY))
    return [question for question in waiting if question.time < asked_by]


def _overdue_lead(records: Records, overdue: Mapping[Question, Sequence[float]], now: float) -> Lead:
    late = sorted(overdue, key=lambda question: question.time)
    nodes = Listed(dict.fromkeys(question.node for question in late), 80)
    longest = times.span(now - late[0].time)
    summary = Text("{} overdue at {}: the oldest has waited {}", counted(len(late), "approval"), nodes, longest)
    waits = overdue[late[0]]
    median = times.span(statistics.median(waits))
    usual = Text("{:,} answers took {} at the median, and at most {}", len(waits), median, times.span(waits[-1]))
    return _waiting_lead(records, late, Weight.ODD, summary, usual)


def _waiting_lead(
    records: Records, waiting: Sequence[Question], weight: Weight, summary: Line, usual: Line | None = None
) -> Lead:
    oldest = waiting[0]
    others = Listed(Id(question.thread_id) for question in waiting[1:_NAMED])
    return Lead(
        kind="waiting",
        key=oldest.node,
        weight=weight,
        summary=summary,
        count=len(waiting),
        usual=usual,
        sightings=[Sighting(question.thread_id, question.turn, question.time) for question in waiting],
        first_seen=oldest.time,
        last_seen=waiting[-1].time,
        goes_on=True,
        names=list(dict.fromkeys(question.node for question in waiting)),
        evidence=[Text("among them: {}", others)] if len(waiting) > _NAMED else [],
        skill=records.transcript(oldest.thread_id, oldest.turn),
    )


def _chart(questions: Sequence[Question], period: times.Period) -> Chart:
    length = (period.end - period.start) / _PERIODS
    unanswered = defaultdict(list)
    for question in questions:
        unanswered[int((question.time - period.start) / length)].append(question.waited is None)
    shares = [statistics.fmean(unanswered[place]) if place in unanswered else None for place in range(_PERIODS)]
    return Chart("share that is still unanswered, by when they were asked", *period, shares, "share")
