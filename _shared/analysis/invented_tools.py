"""Calls of tools that do not exist, as far as that can be told without a list of the tools."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..display.wording import MaskedId, Text
from ..events.records import ERROR, OK, UNANSWERED
from ..events.threads import Thread
from ..times import from_epoch
from .excerpts import CallShown, shown
from .facts import Facts, Table
from .findings import Finding
from .rules import Rules


class RefusedCall(NamedTuple):
    name: str
    kind: str  # tool or command
    tool: str | None
    thread_id: str
    time: float | None
    offered: Sequence[str] | None
    call: CallShown


class UnsuccessfulCall(NamedTuple):
    tool: str | None
    time: float | None
    is_unanswered: bool
    last_raised: float | None  # when its thread last raised an error


class WorkingTool(NamedTuple):
    tool: str | None


@dataclass(frozen=True)
class InventedTool:
    name: str
    kind: str
    offered: Sequence[str]  # the tools that the latest refusal says there are
    first_call: CallShown


def _refused_calls(thread: Thread, _rules: Rules) -> Iterator[RefusedCall]:
    for call in thread.tool_calls:
        if refusal := call.refusal:
            offered = refusal.offered or None
            yield RefusedCall(refusal.name, refusal.kind, call.name, thread.id, call.time, offered, shown(call))


def _unsuccessful_calls(thread: Thread, _rules: Rules) -> Iterator[UnsuccessfulCall]:
    if calls := [call for call in thread.tool_calls if call.outcome in (ERROR, UNANSWERED)]:
        last_raised = max([event.time for event in thread.events if event.kind == ERROR and event.time], default=None)
        yield from (UnsuccessfulCall(call.name, call.time, call.outcome == UNANSWERED, last_raised) for call in calls)


def _working_tools(thread: Thread, _rules: Rules) -> Iterator[WorkingTool]:
    return map(WorkingTool, dict.fromkeys(call.name for call in thread.tool_calls if call.outcome == OK))


REFUSED_CALLS = Table("refused_calls", RefusedCall, _refused_calls, index="name, kind")
TOOL_TABLES = (
    REFUSED_CALLS,
    Table("unsuccessful_calls", UnsuccessfulCall, _unsuccessful_calls),
    Table("working_tools", WorkingTool, _working_tools),
)


def find_invented_tools(facts: Facts, since: float | None = None) -> list[Finding[InventedTool]]:
    """One for each name that the runtime refused, the most frequent first."""
    chosen = "FROM refused_calls WHERE (?1 IS NULL OR time >= ?1)"
    names = f"SELECT name, kind, count(*), min(time), max(time) {chosen} GROUP BY 1, 2 ORDER BY 3 DESC, min(rowid)"
    of_name = f"{chosen} AND name = ?2 AND kind = ?3"
    threads_of = f"SELECT thread_id {of_name} GROUP BY 1 ORDER BY max(time) DESC, max(rowid) DESC"
    findings = []
    for name, kind, count, first, last in facts.rows(names, since):
        which = since, name, kind
        threads = [thread_id for (thread_id,) in facts.rows(threads_of, *which)]
        offered = facts.value(f"SELECT offered {of_name} ORDER BY offered IS NULL, time DESC LIMIT 1", *which)
        first_call = facts.value(f"SELECT call {of_name} ORDER BY time, rowid LIMIT 1", *which)
        others = f" and {len(threads) - 1:,} more" if len(threads) > 1 else ""
        summary = Text("{:.80} x{:,} in {}{}", name, count, MaskedId(threads[0]), others)
        tool = InventedTool(name, kind, offered or (), first_call)
        findings.append(Finding("invented tool", summary, count, threads, from_epoch(first), from_epoch(last), [tool]))
    return findings


def unproven_tools(facts: Facts, since: float | None = None, *, stores_errors: bool = False) -> list[str]:
    """Those that failed, never worked, and were not refused either.

    Where the source `stores_errors`, a call without an answer counts only if its thread raised one.
    """
    query = """SELECT tool FROM unsuccessful_calls
        WHERE (?1 IS NULL OR time >= ?1) AND (NOT is_unanswered OR last_raised >= ?1 OR NOT ?2)
        EXCEPT SELECT tool FROM working_tools EXCEPT SELECT tool FROM refused_calls ORDER BY 1"""
    return [tool or "" for (tool,) in facts.rows(query, since, stores_errors)]
