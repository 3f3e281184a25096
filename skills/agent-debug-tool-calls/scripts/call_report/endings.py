"""Threads that ended with a failed call, and what the agent then said. Field names are the JSON names."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from _shared.analysis.excerpts import KEPT, CallShown, shown
from _shared.analysis.facts import Facts
from _shared.analysis.recoveries import final_replies, recovered_in
from _shared.analysis.rules import Rules
from _shared.events.records import ERROR, OK, Event
from _shared.events.threads import Thread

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
