"""Each tool call, with the form of its result and the reply that came after it."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from _shared.analysis.excerpts import shortened
from _shared.analysis.facts import Table
from _shared.analysis.recoveries import final_replies
from _shared.analysis.rules import Rules
from _shared.checks.effects.names import may_write, only_reads
from _shared.display.values import as_text
from _shared.events.forms import changed_nothing, form_of, value_of
from _shared.events.likeness import exact_text, request_key
from _shared.events.records import ASSISTANT, OK, RESUME, STEP, TOOL, Event
from _shared.events.threads import Thread

from .leads import Sighting, Sightings
from .occasions import Occasions
from .records import Records

_FIGURE = re.compile(r"\d+(?:[.,:]\d+)*")
# The whole answer, or the whole of a value in it.
_VERDICT = re.compile(
    r"""(?i)(?:^|: )["']?(?:(?P<yes>true|yes|approved?|accept(?:ed)?)|(?P<no>false|no|den(?:y|ied)|reject(?:ed)?"""
    r"""|declined?))["']?(?=$|[,}])"""
)
EMPTY_FORMS = ("[]", "{}", "null", '""', "(empty)")


class Call(NamedTuple):
    tool: str
    thread_id: str
    turn: int
    time: float | None
    seq: int
    outcome: str | None
    form: str | None
    changed_nothing: bool
    is_repeat: bool  # it may write, and the same request has worked already in its turn
    was_approved: bool | None  # by the one answer in its turn, if that says yes or no
    result: str | None
    reply: str | None  # with which its turn ended, unless a later call may have made up for this one
    new_figure: str | None  # a number in the reply after a failed or empty result, which its thread holds nowhere else

    @property
    def sighting(self) -> Sighting:
        return Sighting(self.thread_id, self.turn, self.time)

    @property
    def is_empty(self) -> bool:
        return self.form in EMPTY_FORMS


def _calls_of(thread: Thread, _rules: Rules) -> Iterator[Call]:
    calls = [call for call in thread.tool_calls if not call.branch]
    if not calls:
        return
    replies = final_replies(thread.part(lambda event: event.kind in (TOOL, ASSISTANT)))
    answers = _answers(thread)
    figures = _Figures(thread)
    agents = {event.parent_seq for event in thread.events if event.kind == STEP} if answers else ()  # as tools
    for _turn, grouped in itertools.groupby(calls, lambda call: call.turn):
        of_turn = list(grouped)
        last_good = {call.name: call.seq for call in of_turn if call.outcome == OK}
        repeats = _repeats(of_turn) if len(of_turn) > 1 else ()
        for call in of_turn:
            tool = call.name or ""
            value = value_of(call.result)
            form = None if call.result is None else form_of(value)
            # Another tool may have given what a reading one did not.
            later = max(last_good.values(), default=0) if only_reads(tool) else last_good.get(call.name, 0)
            reply = replies.get(call.seq) if later <= call.seq else None
            gave_nothing = call.outcome != OK or form in EMPTY_FORMS
            yield Call(
                tool,
                thread.id,
                call.turn,
                call.time,
                call.seq,
                call.outcome,
                form,
                call.outcome == OK and changed_nothing(value),
                call.seq in repeats,
                answers.get(call.turn) if may_write(tool) and call.seq not in agents else None,
                None if call.result is None else shortened(as_text(call.result)),
                shortened(reply.text) if reply else None,
                figures.new_in(reply) if reply and gave_nothing else None,
            )


def _answers(thread: Thread) -> dict[int, bool]:
    """By turn. Of several answers, or one that says both, nothing tells which call it was for."""
    by_turn: dict[int, list[Event]] = defaultdict(list)
    for event in thread.events:
        if event.kind == RESUME and not event.branch:
            by_turn[event.turn].append(event)
    answers = {}
    for turn, (answer, *others) in by_turn.items():
        verdicts = {found.lastgroup for found in _VERDICT.finditer((answer.text or "")[:1000])}
        if not others and len(verdicts) == 1:
            answers[turn] = verdicts == {"yes"}
    return answers


def _repeats(calls: list[Event]) -> set[int]:
    """Directly after one another: with another call between them, the first may have been undone."""
    worked = [call for call in calls if call.outcome == OK and call.arguments and may_write(call.name or "")]
    return {
        later.seq
        for earlier, later in itertools.pairwise(worked)
        if earlier.name == later.name and request_key(earlier) == request_key(later)
    }


class _Figures:
    """The numbers that a thread holds, read only as far as is asked. Ask in order."""

    def __init__(self, thread: Thread) -> None:
        self._events = thread.events
        self._read = 0
        self._held: set[str] = set()

    def new_in(self, reply: Event) -> str | None:
        figures = _FIGURE.findall(reply.text or "")
        while figures and self._events[self._read].seq < reply.seq:
            event = self._events[self._read]
            for value in filter(None, (event.text, event.arguments, event.result, event.writes)):
                self._held.update(map(_digits, _FIGURE.findall(exact_text(value))))
            self._read += 1
        return next((figure for figure in figures if _digits(figure) not in self._held), None)


def _digits(figure: str) -> str:
    """The same for 12.50, 12.5 and 1250."""
    return re.sub(r"\D", "", figure).strip("0")


CALLS = Table("calls", Call, _calls_of, index="tool", finish="CREATE INDEX calls_by_time ON calls (time)")


def tools_in(records: Records) -> list[str]:
    return [tool for (tool,) in records.facts.rows("SELECT DISTINCT tool FROM calls ORDER BY 1")]


def calls_of(records: Records, tool: str) -> Occasions:
    rows = records.facts.rows("SELECT thread_id, turn, time FROM calls WHERE tool = ?", tool)
    return Occasions(records, "call", Sightings(rows))


def call_at(records: Records, tool: str, sighting: Sighting, form: str) -> Call:
    query = "SELECT * FROM calls WHERE tool = ? AND thread_id = ? AND turn = ? AND form = ? ORDER BY seq DESC"
    return Call(*records.facts.row(query, tool, sighting.thread_id, sighting.turn, form))
