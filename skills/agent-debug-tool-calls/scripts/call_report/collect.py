"""From the threads to what is said of their calls."""

import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from _shared.analysis.bad_stops import BAD_STOP_TABLES, BadStop, bad_stops
from _shared.analysis.excerpts import KEPT, CallShown, shown
from _shared.analysis.facts import Facts, Table
from _shared.analysis.invented_tools import REFUSED_CALLS, TOOL_TABLES, unproven_tools
from _shared.analysis.recoveries import final_replies, recovered_in
from _shared.analysis.result_forms import RESULT_FORMS, ResultForm, forms_by_tool
from _shared.analysis.rules import Rules
from _shared.display.report import Form
from _shared.display.values import Record
from _shared.events.records import ERROR, OK, OUTCOMES, Event, Note
from _shared.events.threads import Thread

from .catalogue import Catalogue
from .names import Unknown, UnlistedCalls, unknown_names, unlisted_calls_of
from .schemas import Schemas
from .wanted import Wanted

_FAILURES_SHOWN = 5  # the last of each thread


@dataclass(frozen=True)
class FailedCall:
    call: CallShown
    later_success_with_other_arguments: bool
    reply: str | None  # the last of its own turn; None if the turn does not end with one


@dataclass(frozen=True)
class Ending:
    run: str
    final_message: str | None  # of the turn of the last failure; None: it does not end with one, or it is not recorded
    where: str | None
    failure_count: int
    failures: Sequence[FailedCall]


class EndingRow(NamedTuple):
    tools_worked_later: bool
    ending: Ending


def ending_of(wanted: Wanted, thread: Thread, _rules: Rules) -> Iterator[EndingRow]:
    failed = [call for call in wanted.calls_in(thread) if call.outcome == ERROR]
    if not failed:
        return
    recovered = recovered_in(thread)
    failed = [call for call in failed if call.seq not in recovered]
    if not failed:
        return
    last_successes = {call.name: call.seq for call in thread.tool_calls if call.outcome == OK}
    replies = final_replies(thread)
    failures = [
        FailedCall(shown(call), last_successes.get(call.name, 0) > call.seq, _text_of(replies.get(call.seq)))
        for call in failed[-_FAILURES_SHOWN:]
    ]
    last_reply = replies.get(failed[-1].seq)
    ending = Ending(thread.id, failures[-1].reply, last_reply.where if last_reply else None, len(failed), failures)
    yield EndingRow(all(failure.later_success_with_other_arguments for failure in failures), ending)


def endings_in(facts: Facts, most: int | None) -> list[Ending]:
    """First those whose tool never worked again, then the latest."""
    rows = facts.rows("SELECT ending FROM endings ORDER BY tools_worked_later, rowid DESC")
    return [ending for (ending,) in itertools.islice(rows, most)]


def _text_of(reply: Event | None) -> str | None:
    return reply.text[:KEPT] if reply and reply.text else None


class MisfitCalls(NamedTuple):
    """Of one thread."""

    tool: str
    field: str
    problem: str
    example: CallShown
    calls: int


@dataclass(frozen=True)
class Misfit:
    """Calls whose arguments do not fit their tool's schema.

    Field names are the JSON names.
    """

    tool: str
    field: str
    problem: str
    example: CallShown
    count: int


def _misfits_of(catalogue: Catalogue, schemas: Schemas, thread: Thread, _rules: Rules) -> Iterator[MisfitCalls]:
    if not catalogue.tools:
        return
    by_problem: dict[tuple[str, str, str], list[Event]] = defaultdict(list)
    for call in thread.events:
        tool = catalogue.find(call.name or "")
        # An agent that is itself a tool has tools that the graph does not show, perhaps of the same name.
        if tool is None or (call.lane and call.outcome == OK and tool.is_in_graph):
            continue
        for field, problem in schemas.problems(tool, call.arguments):
            by_problem[call.name or "", field, problem].append(call)
    for key, calls in by_problem.items():
        yield MisfitCalls(*key, shown(calls[0]), len(calls))


def _misfits_in(facts: Facts) -> list[Misfit]:
    """The most frequent first."""
    query = """SELECT tool, field, problem, example, sum(calls), min(rowid) FROM misfits
        GROUP BY 1, 2, 3 ORDER BY sum(calls) DESC, min(rowid)"""
    return [Misfit(*fields) for *fields, _first in facts.rows(query)]


@dataclass(frozen=True)
class ToolForms:
    tool: str
    results: int
    form_count: int
    forms: Sequence[ResultForm]  # the commonest


@dataclass(frozen=True)
class Summary:
    """Field names are the JSON names."""

    calls: int  # that are wanted
    all_calls: int
    outcomes: Mapping[str, int]
    tool_list: Sequence[str]
    tools: Sequence[Mapping[str, Any]]
    forms: Sequence[ToolForms]
    unknown: Sequence[Unknown]
    unlisted: Sequence[str]
    unproven: Sequence[str]
    invalid: Sequence[Misfit]
    schemas_not_checked: Sequence[str]
    unanswered: Sequence[CallShown]
    unanswered_count: int
    may_have_run_again: Sequence[Mapping[str, Any]]
    bad_stops: Sequence[BadStop]
    runs_with_failures: int
    endings: Sequence[Ending]
    listed: Sequence[CallShown]


class CallCount(NamedTuple):
    tool: str
    outcome: str | None
    may_have_run_again: bool
    calls: int


def _count_calls(thread: Thread, _rules: Rules) -> Iterator[CallCount]:
    counts = Counter([(call.name or "", call.outcome, Note.MAY_HAVE_RUN_AGAIN in call.notes) for call in thread.events])
    return (CallCount(*kind, count) for kind, count in counts.items())


class Calls:
    """Only the calls that are wanted are reported. The others still show that a tool exists, or worked later."""

    def __init__(self, catalogue: Catalogue, wanted: Wanted, form: Form) -> None:
        self.catalogue = catalogue
        self.wanted = wanted
        self.form = form
        self.most = form.most_rows(10)
        self.schemas = Schemas()
        endings = Table("endings", EndingRow, partial(ending_of, wanted))
        unlisted = Table("unlisted_calls", UnlistedCalls, partial(unlisted_calls_of, catalogue))
        misfits = Table("misfits", MisfitCalls, partial(_misfits_of, catalogue, self.schemas))
        self.of_all = Facts([endings, *TOOL_TABLES, *BAD_STOP_TABLES], Rules())
        self.of_wanted = Facts(
            [Table("call_counts", CallCount, _count_calls), RESULT_FORMS, REFUSED_CALLS, unlisted, misfits], Rules()
        )
        self.all_calls = 0
        self.listed = _Latest(self.most)
        self.unanswered = _Latest(self.most)

    def add(self, thread: Thread) -> None:
        calls = self.wanted.calls_in(thread)
        self.of_all.add(thread)
        self.of_wanted.add(Thread(thread.id, thread.status, thread.reason, tuple(calls)))
        self.all_calls += len(thread.tool_calls)
        self.listed.add(calls)
        self.unanswered.add(self.wanted.unanswered_in(thread))

    def summary(self) -> Summary:
        tools = self._by_tool()
        worked = [tool or "" for (tool,) in self.of_all.rows("SELECT DISTINCT tool FROM working_tools ORDER BY 1")]
        failed = [tool or "" for (tool,) in self.of_all.rows("SELECT DISTINCT tool FROM unsuccessful_calls")]
        unknown, unlisted = unknown_names(self.of_wanted, self.catalogue, {*tools, *worked, *failed}, worked)
        unproven = [] if self.catalogue.tools else unproven_tools(self.of_all)
        again = "SELECT tool, sum(calls) FROM call_counts WHERE may_have_run_again GROUP BY 1 ORDER BY 2 DESC"
        return Summary(
            calls=self.listed.count,
            all_calls=self.all_calls,
            outcomes={outcome: sum(row[outcome] for row in tools.values()) for outcome in OUTCOMES},
            tool_list=self.catalogue.origins,
            tools=sorted(tools.values(), key=lambda row: -row["calls"]),
            forms=self._forms(),
            unknown=unknown,
            unlisted=unlisted,
            unproven=[tool for tool in unproven if tool in tools],
            invalid=_misfits_in(self.of_wanted),
            schemas_not_checked=[f"{tool}: {why}" for tool, why in self.schemas.unchecked.items()],
            unanswered=[shown(call, is_whole=self.form.raw_json) for call in self.unanswered.calls()],
            unanswered_count=self.unanswered.count,
            may_have_run_again=[Record(tool=tool, calls=calls) for tool, calls in self.of_wanted.rows(again)],
            bad_stops=bad_stops(self.of_all),
            runs_with_failures=self.of_all.value("SELECT count(*) FROM endings"),
            endings=endings_in(self.of_all, self.most),
            listed=[shown(call, is_whole=self.form.raw_json) for call in self.listed.calls()],
        )

    def _forms(self) -> list[ToolForms]:
        tools = [
            ToolForms(forms[0].tool, sum(form.count for form in forms), len(forms), forms[: self.form.most_rows(4, 20)])
            for forms in forms_by_tool(self.of_wanted)
        ]
        return sorted(tools, key=lambda tool: -tool.results)

    def _by_tool(self) -> dict[str, dict[str, Any]]:
        tools: dict[str, dict[str, Any]] = {}
        query = "SELECT tool, outcome, sum(calls) FROM call_counts GROUP BY 1, 2 ORDER BY min(rowid)"
        for tool, outcome, calls in self.of_wanted.rows(query):
            row = tools.setdefault(tool, {"tool": tool, "calls": 0, **dict.fromkeys(OUTCOMES, 0)})
            row[outcome] = calls
            row["calls"] += calls
        return tools


class _Latest:
    """The last calls of all that it is given, by their times. One with no time stays after the call before it."""

    def __init__(self, most: int | None) -> None:
        self.most = most
        self.count = 0
        self._timed: list[tuple[float, Event]] = []
        self._time = 0.0

    def add(self, calls: Sequence[Event]) -> None:
        self.count += len(calls)
        for call in calls:
            self._time = call.time or self._time
            self._timed.append((self._time, call))
        if self.most and len(self._timed) > 2 * self.most:
            self._keep_the_last()

    def calls(self) -> list[Event]:
        self._keep_the_last()
        return [call for _, call in self._timed]

    def _keep_the_last(self) -> None:
        self._timed.sort(key=operator.itemgetter(0))
        if self.most:
            del self._timed[: -self.most]
