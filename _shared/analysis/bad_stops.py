"""Replies that were cut off, filtered, malformed or empty."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..display.notes import NOTE_WORDS
from ..display.report import Field
from ..display.text import counted
from ..display.wording import Id, Joined, Line, Listed, Text
from ..events.threads import Thread
from .facts import Facts, Table
from .rules import Rules


class ReplyCount(NamedTuple):
    replies: int
    has_stop_reasons: bool


class BadReply(NamedTuple):
    kind: str
    stop_reason: str | None
    thread_id: str
    location: str
    output_tokens: int | None


@dataclass(frozen=True)
class BadStop:
    """The replies of one kind and reason. Field names are the JSON names."""

    kind: str
    stop_reason: str | None
    first_run: str
    first_where: str
    count: int
    output_tokens: int | None
    least_output: int | None
    most_output: int | None


def count_replies(thread: Thread, _rules: Rules) -> list[ReplyCount]:
    replies = thread.model_calls
    return [ReplyCount(len(replies), any(reply.stop_reason is not None for reply in replies))]


def bad_replies_of(thread: Thread, _rules: Rules) -> Iterator[BadReply]:
    for event in thread.billed:
        if event.notes and (note := event.bad_stop):
            tokens = event.usage.output if event.usage else None
            yield BadReply(NOTE_WORDS[note], event.stop_reason, thread.id, event.where, tokens)


BAD_STOP_TABLES = (Table("reply_counts", ReplyCount, count_replies), Table("bad_replies", BadReply, bad_replies_of))


def bad_stops(facts: Facts) -> list[BadStop]:
    """The most frequent first."""
    rows = facts.rows(
        """SELECT kind, stop_reason, thread_id, location, replies, tokens, least, most
        FROM bad_replies JOIN (
            SELECT min(rowid) AS first, count(*) AS replies,
                sum(output_tokens) AS tokens, min(output_tokens) AS least, max(output_tokens) AS most
            FROM bad_replies GROUP BY kind, stop_reason
        ) ON bad_replies.rowid = first
        ORDER BY replies DESC, first"""
    )
    return [BadStop(*row) for row in rows]


def bad_stops_field(facts: Facts) -> Field:
    replies, has_reasons = facts.row("SELECT sum(replies), max(has_stop_reasons) FROM reply_counts")
    label = "replies cut off, filtered, malformed or empty"
    found = [_described(stop, replies) for stop in bad_stops(facts)]
    if not found and not has_reasons:
        return Field(label, "unknown, with no stop reasons in the source")
    return Field(label, Listed(found, 500, "; "))


def _described(stop: BadStop, replies: int) -> Line:
    reason = Text("stop_reason {:.40}", stop.stop_reason) if stop.stop_reason else None
    tokens = None
    if stop.count > 1 and stop.least_output == stop.most_output and stop.most_output:
        tokens = f"{stop.most_output:,} output tokens each"
    elif stop.output_tokens:
        tokens = counted(stop.output_tokens, "output token")
    first = Text("first in {} at {:.100}", Id(stop.first_run), stop.first_where)
    return Text("{:,} of {:,} {} ({})", stop.count, replies, stop.kind, Joined(reason, tokens, first, separator=", "))
