"""Calls of tools that do not exist, as far as that can be told without a list of the tools."""

from collections.abc import Iterator
from typing import NamedTuple

from _shared.analysis.facts import Facts, Table
from _shared.analysis.findings import Finding
from _shared.analysis.rules import Rules
from _shared.display.wording import Id, Text
from _shared.events.records import ERROR, OK, TOOL, UNANSWERED
from _shared.events.threads import Thread
from _shared.times import from_epoch


class UnsuccessfulCall(NamedTuple):
    thread_id: str
    time: float | None
    tool: str | None
    refused_name: str | None  # of which the runtime said that it does not exist
    is_unanswered: bool
    last_raised: float | None  # when its thread last raised an error


class WorkingTool(NamedTuple):
    tool: str | None


def _unsuccessful_calls(thread: Thread, _rules: Rules) -> Iterator[UnsuccessfulCall]:
    last_raised = max((event.time for event in thread.events if event.kind == ERROR and event.time), default=None)
    for call in thread.events:
        if call.kind == TOOL and (call.refusal or call.outcome in (ERROR, UNANSWERED)):
            refused_name = call.refusal.name if call.refusal else None
            yield UnsuccessfulCall(
                thread.id, call.time, call.name, refused_name, call.outcome == UNANSWERED, last_raised
            )


def _working_tools(thread: Thread, _rules: Rules) -> Iterator[WorkingTool]:
    return map(WorkingTool, {event.name for event in thread.events if event.kind == TOOL and event.outcome == OK})


TOOL_TABLES = (
    Table("unsuccessful_calls", UnsuccessfulCall, _unsuccessful_calls),
    Table("working_tools", WorkingTool, _working_tools),
)


def find_invented_tools(facts: Facts, since: float | None = None) -> list[Finding[str]]:
    """One for each name and thread, the most frequent first. The evidence is the name."""
    query = """SELECT refused_name, thread_id, count(*), min(time), max(time) FROM unsuccessful_calls
        WHERE refused_name IS NOT NULL AND (?1 IS NULL OR time >= ?1) GROUP BY 1, 2 ORDER BY 3 DESC, min(rowid)"""
    return [
        Finding(
            kind="invented tool",
            summary=Text("{:.80} x{:,} in {}", name, count, Id(thread_id)),
            count=count,
            threads=[thread_id],
            first_seen=from_epoch(first),
            last_seen=from_epoch(last),
            evidence=[name],
        )
        for name, thread_id, count, first, last in facts.rows(query, since)
    ]


def unproven_tools(facts: Facts, since: float, *, stores_errors: bool) -> list[str]:
    """Those that never worked, and since then failed or may have raised."""
    query = """SELECT tool FROM unsuccessful_calls
        WHERE time >= ?1 AND refused_name IS NULL AND (NOT is_unanswered OR last_raised >= ?1 OR NOT ?2)
        EXCEPT SELECT tool FROM working_tools ORDER BY 1"""
    return [str(tool) for (tool,) in facts.rows(query, since, stores_errors)]
