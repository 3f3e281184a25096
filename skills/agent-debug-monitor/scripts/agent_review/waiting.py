"""Questions that wait for a person's answer: approvals that are overdue, and those that pile up."""

import dataclasses
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from _shared import times
from _shared.analysis.facts import Table
from _shared.analysis.latency import percentile
from _shared.analysis.rules import Rules
from _shared.display.text import counted
from _shared.display.wording import Id, Line, Listed, Text
from _shared.events.records import INTERRUPT, OK, RESUME, UNANSWERED, Status
from _shared.events.threads import Thread
from _shared.times import DAY, HOUR, Period

from .leads import NAMED, Lead, NotChecked, Sighting, Weight
from .occasions import share_chart
from .onsets import Course, find_onset
from .records import Records

_FEWEST_ANSWERS = 5
_AT_ONCE = 120  # seconds: whoever usually answers this soon is the user, in the conversation
_PILED = 0.7  # of the questions; the slowest of a busy day are fewer
_APPROVING = re.compile(r'(?i)approv|sign.?off|authori[sz]|review|"(tool|action_requests?)":')
_DECISION = re.compile(r'(?i)^\W*(yes|no|ok|true|false|accept\w*|reject\w*|den(y|ied))\W*$|approv|": (true|false)')


class Question(NamedTuple):
    thread_id: str
    turn: int
    node: str
    time: float
    waited: float | None  # seconds until its answer. None: it still waits
    is_approval: bool  # by its words, or those of its answer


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


QUESTIONS = Table("questions", Question, _questions_of)


def waiting_approvals(records: Records) -> Iterator[Lead | NotChecked]:
    by_node = _questions_by_node(records)
    if records.period is None:
        return
    approvals = [question for own in by_node.values() if _are_approvals(own) for question in own]
    now = records.now if records.is_of_checkpoints else records.period.end  # a file says nothing of the time since
    overdue: dict[Question, Sequence[float]] = {}  # each with the waits that it was compared with
    for node, own in by_node.items():
        waiting = [question for question in own if question.waited is None]
        if not waiting:
            continue
        is_of_approvals = _are_approvals(own)
        usual = approvals if is_of_approvals and len(_waits(own)) < _FEWEST_ANSWERS else own
        waits = _waits(usual)
        if len(waits) < _FEWEST_ANSWERS:
            if is_of_approvals and now - waiting[0].time > DAY:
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
    by_node = defaultdict(list)
    for question in map(Question._make, records.facts.rows("SELECT * FROM questions ORDER BY time")):
        if question.waited is not None or question.thread_id not in records.blocked_threads:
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


def _pile(records: Records, questions: Sequence[Question], waits: Sequence[float], period: Period) -> Lead | None:
    """From some time on, most go unanswered. Those asked too lately to tell are left out."""
    due_by = period.end - max(percentile(waits, 0.99), HOUR / 4)
    due = [question for question in questions if question.time <= due_by]
    asked = [question.time for question in due]
    left = [question.time for question in due if question.waited is None]
    onset = find_onset(left, asked, records.release_times)
    if onset is None or onset.is_loss or onset.hits < _PILED * onset.tries:
        return None
    goes_on = onset.course is not Course.BURST
    last = period.end if goes_on else onset.last
    piled = [question for question in questions if question.waited is None and onset.first <= question.time <= last]
    shares = f"{onset.hits:,} of {onset.tries:,} are late, against {onset.other_hits:,} of {onset.other_tries:,}"
    usual = f"{shares} at other times; an answer usually takes {times.span(statistics.median(waits))}"
    summary = Text("{} pile up unanswered at {:.80}", counted(len(piled), "thread"), piled[0].node)
    lead = _waiting_lead(records, piled, Weight.BROKEN, summary, usual)
    chart = share_chart("share that is still unanswered, by when they were asked", left, asked, period)
    return dataclasses.replace(lead, change=onset.change, goes_on=goes_on, chart=chart)


def _overdue(waiting: Sequence[Question], usual: Sequence[Question], now: float) -> list[Question]:
    """Nobody may answer at night, so within a day one counts only once a much later one has been answered."""
    waits = _waits(usual)
    limit = max(5 * waits[-1], 10 * percentile(waits, 0.9), HOUR)
    last_answered = max(question.time for question in usual if question.waited is not None)
    asked_by = max(last_answered - limit, now - max(limit, DAY))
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
    others = Listed(Id(question.thread_id) for question in waiting[1:NAMED])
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
        evidence=[Text("among them: {}", others)] if len(waiting) > NAMED else [],
        skill=records.transcript(oldest.thread_id, oldest.turn),
    )
