"""Failures, cut replies and unknown tools. A failure that the backend has always had, now and then, is background."""

import builtins
import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from _shared.analysis.failures import BAD_REPLY, RAISED, STOPPED, Failure, FailureGroup, find_failures, place_of
from _shared.analysis.findings import Finding
from _shared.analysis.invented_tools import find_invented_tools
from _shared.checks.releases import names_of
from _shared.display.text import counted
from _shared.display.wording import Cut, Id, Joined, Line, Listed, Text
from _shared.events.coverage import Ability
from _shared.events.forms import form_of

from .calls import calls_of
from .leads import FEWEST_STEADY, Lead, NotChecked, Sighting, Weight
from .occasions import Tally
from .records import Records
from .turns import all_turns

# What Python raises for a mistake in the code. Another try does not help, however seldom it happens.
_BUGS = (LookupError, AttributeError, TypeError, NameError, ArithmeticError, AssertionError, ImportError, UnicodeError)
_AT_A_LIMIT = re.compile(r"(?i)recursion|max(imum)?\W?_?(turns|iterations|steps)|(usage|calls?)\W?limit\W?exceeded")
PASSING = re.compile(
    r"(?i)\b(408|429|5\d\d)\b|time\W?(d\W?)?out|rate\W?limit|connect|overload|unavailable|temporar|deadlock|cancel"
    r"|guardrail"  # which stops a run on purpose
)
_REFUSED = """SELECT thread_id, turn, time FROM calls
    WHERE outcome != 'ok' AND (tool, thread_id, coalesce(time, 0)) IN (
        SELECT tool, thread_id, coalesce(time, 0) FROM refused_calls WHERE name = ? AND kind = ?)"""
_SMALL_GROUP = 2  # threads
_MOST_CALLS = 0.8
_MANY_TURNS = 0.2
_FEWEST_IN_A_ROW = 3  # turns


def failures(records: Records) -> Iterator[Lead | NotChecked]:
    calls = functools.cache(functools.partial(calls_of, records))
    for family in _families(find_failures(records.facts)):
        (group,) = family[0].evidence
        found = [failure for finding in family for failure in _failures_in(records, finding.evidence[0])]
        others = f" (and {len(family) - 1:,} like it)" if len(family) > 1 else ""
        tools = {failure.tool for failure in found}
        tool = tools.pop() if len(tools) == 1 else None
        if tool:
            tally = calls(tool).tally(map(_sighting, found))
        else:
            turns = {(failure.thread_id, failure.turn): _sighting(failure) for failure in found}
            tally = all_turns(records).tally(turns.values())
        latest = tally.hits[0]
        example = next(failure for failure in found if _sighting(failure) == latest)
        yield tally.lead(
            kind="cut reply" if group.kind == BAD_REPLY else "failure",
            key=f"{group.kind}: {group.message}",
            weight=_weight(found, tally, records),
            summary=Joined(Cut(family[0].summary, 170), others),
            names=names_of(group.places),
            evidence=list(_evidence(example, found)),
            skill=records.transcript(example.thread_id, example.turn),
        )
    if records.thread_count and Ability.RAISED_ERRORS not in records.activity.coverage.can_tell:
        yield NotChecked("the source does not record raised errors, only failed calls")


def _families(findings: Sequence[Finding[FailureGroup]]) -> list[list[Finding[FailureGroup]]]:
    """A message with a name in it makes a group for each name, so small groups of one place and form are one."""
    families: dict[object, list[Finding[FailureGroup]]] = defaultdict(list)
    for finding in findings:
        (group,) = finding.evidence
        is_small = len(finding.threads) <= _SMALL_GROUP
        likeness = (place_of(group.places[0]), form_of(group.message)) if is_small else group.message
        families[group.kind, likeness].append(finding)
    return list(families.values())


def _failures_in(records: Records, group: FailureGroup) -> Iterator[Failure]:
    rows = records.facts.rows("SELECT * FROM failures WHERE kind = ? AND message = ?", group.kind, group.message)
    return itertools.starmap(Failure, rows)


def _sighting(failure: Failure) -> Sighting:
    return Sighting(failure.thread_id, failure.turn, failure.time)


def _weight(found: Sequence[Failure], tally: Tally, records: Records) -> Weight:
    first = found[0]
    is_fatal = any(failure.is_fatal for failure in found)
    is_made_good = all(failure.is_recovered for failure in found)
    is_raised = first.kind == RAISED
    if tally.onset:
        return Weight.BROKEN if is_fatal or tally.share >= _MOST_CALLS else Weight.WORSE
    if is_made_good:
        return Weight.STEADY
    if is_a_bug(first.message) or _ends_a_thread(found, records) or _was_denied(first, records):
        return Weight.BROKEN
    if is_raised and _AT_A_LIMIT.search(first.message):
        return Weight.BROKEN if is_fatal else Weight.WORSE
    limit = _MOST_CALLS if tally.occasions.noun == "call" or not is_fatal else _MANY_TURNS
    if tally.share >= limit and len(tally.hits) >= FEWEST_STEADY:
        return Weight.BROKEN
    if first.kind == STOPPED and any(_follows_a_bad_reply(failure, records) for failure in found if failure.follows):
        return Weight.BROKEN
    if first.kind == BAD_REPLY:
        return Weight.ODD
    is_unexplained = is_raised and is_fatal and not PASSING.search(first.text)
    return Weight.ODD if is_unexplained and tally.thread_count < FEWEST_STEADY else Weight.STEADY


def is_a_bug(message: str) -> bool:
    """A tool's result may hold the error that its runtime caught."""
    kinds = (getattr(builtins, name, None) for name in re.findall(r"\b[A-Z]\w+Error\b", message))
    return any(isinstance(kind, type) and issubclass(kind, _BUGS) for kind in kinds)


def _was_denied(failure: Failure, records: Records) -> bool:
    """A path, by the system."""
    query = "SELECT 1 FROM denials WHERE thread_id = ? AND time IS ?"
    return records.facts.row(query, failure.thread_id, failure.time) is not None


def _follows_a_bad_reply(failure: Failure, records: Records) -> bool:
    query = "SELECT 1 FROM failures WHERE kind = ? AND thread_id = ? AND turn = ?"
    return records.facts.row(query, BAD_REPLY, failure.thread_id, failure.turn) is not None


def _ends_a_thread(found: Sequence[Failure], records: Records) -> bool:
    """Each of the last turns of one failed so."""
    fatal = {(failure.thread_id, failure.turn) for failure in found if failure.is_fatal}
    for thread_id, count in Counter(thread_id for thread_id, _turn in fatal).items():
        if count >= _FEWEST_IN_A_ROW:
            last = records.facts.value("SELECT max(turn) FROM turns WHERE thread_id = ?", thread_id) or 0
            if all((thread_id, last - back) in fatal for back in range(_FEWEST_IN_A_ROW)):
                return True
    return False


def _evidence(example: Failure, found: Sequence[Failure]) -> Iterator[Line]:
    if example.arguments:
        yield Text("event {} called {:.60} with {!r:.120}", example.seq, example.tool, example.arguments)
    if example.reply:
        yield Text("then it said {!r:.140}", example.reply)
    if example.follows:
        yield Text("its thread's first failure: {:.120}", example.follows)
    if example.text != example.message:
        yield Text("event {}: {}", example.seq, example.text)
    if recovered := sum(failure.is_recovered for failure in found):
        yield f"{recovered:,} of {counted(len(found), 'failure')} were made good"


def unknown_tools(records: Records) -> Iterator[Lead]:
    for finding in find_invented_tools(records.facts):
        (tool,) = finding.evidence
        hits = list(itertools.starmap(Sighting, records.facts.rows(_REFUSED, tool.name, tool.kind)))
        call = tool.first_call
        tally = calls_of(records, call.tool).tally(hits)
        if not tally.onset:  # it never existed, or not in what was read
            tally = all_turns(records).tally({hit[:2]: hit for hit in hits}.values())
        yield tally.lead(
            kind="unknown tool",
            key=tool.name,
            weight=Weight.BROKEN if tally.thread_count >= _FEWEST_IN_A_ROW else Weight.ODD,
            summary=Text("the model calls the {} {:.80}, which does not exist", tool.kind, tool.name),
            names=[tool.name],
            evidence=[
                Text("first in {}, turn {}: {!r:.140}", Id(call.run), call.turn, call.result),
                *([Text("there are: {}", Listed(tool.offered, 150))] if tool.offered else []),
            ],
            skill=records.skill("tool-calls"),
        )
