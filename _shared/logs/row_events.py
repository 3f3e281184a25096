"""The rows of one thread as events. A result or a reply's tokens may stand in another row than the call."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..events.conversations import Conversation, Location
from ..events.drafts import Draft
from ..events.ledger import Ledger
from ..events.messages import ToolResult
from ..events.records import ASSISTANT, TOOL, UNANSWERED, UNKNOWN, Note
from ..events.usage import Usage


class CleanRow(NamedTuple):
    """All that a row says by itself, in plain values."""

    thread_id: str
    time: float | None
    place: str
    position: int | str
    seconds: float | None
    turn: int | str | None  # its number, or its id
    agent: str | None
    run_id: str | None
    parent_id: str | None  # of the call inside which it happened
    metadata: Mapping[str, Any] | None
    reply_id: str | None
    model: str | None
    tokens: Usage | None
    text: str | None
    stop_reason: str | None
    is_reply: bool
    tool: str | None
    call_id: str | None
    arguments: Any
    result: Any
    outcome: str
    exit_code: int | None
    can_have_result: bool  # it has a column for one


class RowEvents:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._turns: dict[str, int] = {}
        self._replies: dict[tuple[str, str], bool] = {}  # whether each has had its tokens
        self._without_column: list[Draft] = []  # calls whose own row cannot have a result

    def add(self, conversation: Conversation, row: CleanRow) -> None:
        conversation.agent = row.agent
        conversation.run_id = row.run_id
        conversation.lane = row.parent_id or ""
        if row.metadata is not None:
            conversation.metadata = row.metadata
        if isinstance(row.turn, str):
            conversation.turn = self._turns.setdefault(row.turn, len(self._turns) + 1)
        elif row.turn is not None:
            conversation.turn = row.turn
        at = Location(row.time, row.place, row.position, row.seconds)
        reply = self._reply(conversation, row, at) if row.is_reply else None
        if row.call_id is not None and (call := _answered(conversation, row)):
            _settle(call, row)
        elif row.tool:
            self._call(conversation, row, at, reply)
        elif row.call_id is not None and row.outcome != UNANSWERED:
            result = ToolResult(row.call_id, row.result, outcome=row.outcome, exit_code=row.exit_code)
            self._ledger.answer(conversation, result, at)
        elif reply is None and row.reply_id is None:
            where = f"{row.place}{row.position}"
            self._ledger.coverage.skipped.add("rows with neither a tool nor tokens", where, loses_data=False)

    def finish(self, has_rows_of_results: bool) -> None:
        """In a log that records no results, a call is not known to lack one."""
        for call in self._without_column:
            if call.outcome == UNANSWERED and not has_rows_of_results:
                call.outcome = UNKNOWN

    def _reply(self, conversation: Conversation, row: CleanRow, at: Location) -> Draft | None:
        was_counted = None
        if row.reply_id is not None:  # a join of calls to usage repeats it
            key = (row.thread_id, row.reply_id)
            was_counted = self._replies.get(key)
            if was_counted or (was_counted is False and not row.tokens):
                return None
            self._replies[key] = bool(row.tokens)
        reply = self._ledger.reply(conversation, at, row.model, row.tokens)
        if was_counted is False:
            reply.note(Note.MORE_TOKENS)
        reply.text = row.text
        reply.stop_reason = row.stop_reason
        if row.tool:
            reply.requests = 1
            reply.seconds = None  # the row's duration is the call's
        return reply

    def _call(self, conversation: Conversation, row: CleanRow, at: Location, reply: Draft | None) -> None:
        call = self._ledger.event(conversation, TOOL, at, row.tool)
        call.call_id = row.call_id
        call.arguments = row.arguments
        call.asked_by = reply
        _settle(call, row)
        if call.outcome != UNANSWERED:
            return
        if call.call_id is None:
            call.outcome = UNANSWERED if row.can_have_result else UNKNOWN
            return
        conversation.open.ask(call.call_id, str(row.tool), call, call.seq)
        if not row.can_have_result:
            self._without_column.append(call)


def drafts_of_thread(rows: Sequence[CleanRow], ledger: Ledger, has_rows_of_results: bool) -> list[Draft]:
    """From all of its rows, in any order."""
    events = RowEvents(ledger)
    conversation = Conversation(rows[0].thread_id)
    for row in _calls_first(_by_time(rows)):
        events.add(conversation, row)
    events.finish(has_rows_of_results)
    drafts = ledger.drain(everything=True)
    if inner := [draft for draft in drafts if draft.lane]:
        calls = {draft.call_id: draft for draft in drafts if draft.call_id}
        for draft in inner:
            parent = calls.get(draft.lane)
            if parent and (parent.seq < draft.seq or not parent.lane):  # so that none is inside itself
                draft.parent = parent
    return drafts


def linked_to_replies(drafts: list[Draft]) -> list[Draft]:
    """Where usage has a table of its own, a call was asked for by its agent's latest model call."""
    latest: dict[tuple[str | None, str], Draft] = {}
    for draft in drafts:
        if draft.kind == ASSISTANT and not draft.requests:
            latest[draft.agent, draft.lane] = draft
        elif draft.kind == TOOL and draft.asked_by is None:
            reply = latest.get((draft.agent, draft.lane)) or latest.get((None, draft.lane))
            if reply and reply.turn == draft.turn:
                draft.asked_by = reply
                reply.requests += 1
    return drafts


def _by_time(rows: Sequence[CleanRow]) -> Sequence[CleanRow]:
    """A result that was written after its call stays after it, even if its clock is coarser or behind."""
    called_at: dict[str, float] = {}
    timed = []
    for row in rows:
        time = row.time
        if time is None:
            return rows
        if row.call_id is not None and row.arguments is not None:
            called_at[row.call_id] = time
        elif row.call_id is not None:
            time = max(time, called_at.get(row.call_id, time))
        timed.append((time, row))
    timed.sort(key=operator.itemgetter(0))
    return [row for _, row in timed]


def _calls_first(rows: Sequence[CleanRow]) -> Sequence[CleanRow]:
    """Where an id has two rows, and the first is the second's result, that one is moved to just after its call."""
    places: dict[str, list[int]] = {}
    for place, row in enumerate(rows):
        if row.call_id is not None:
            places.setdefault(row.call_id, []).append(place)
    pairs = (pair for pair in places.values() if len(pair) == 2)
    moved = {first: second + 0.5 for first, second in pairs if _is_result_of(rows[first], rows[second])}
    if not moved:
        return rows
    return [rows[place] for place in sorted(range(len(rows)), key=lambda place: moved.get(place, place))]


def _is_result_of(result: CleanRow, call: CleanRow) -> bool:
    """A row with arguments and an earlier time is a whole call, whose id was used again."""
    if result.outcome == UNANSWERED or call.outcome != UNANSWERED or result.tool not in (None, call.tool):
        return False
    return result.arguments is None or (result.arguments, result.time) == (call.arguments, call.time)


def _answered(conversation: Conversation, row: CleanRow) -> Draft | None:
    """A result may repeat its call's arguments. Other arguments are another call under the same id."""
    if row.arguments is not None:
        calls = conversation.open.with_id(row.call_id)
        if row.outcome == UNANSWERED or all(call.arguments != row.arguments for call in calls):
            return None
    return conversation.open.answer(row.call_id)


def _settle(call: Draft, row: CleanRow) -> None:
    call.result = row.result
    call.outcome = row.outcome
    call.exit_code = row.exit_code
    call.seconds = row.seconds
    if row.seconds is None and call.time and row.time and row.time > call.time:
        call.seconds = row.time - call.time
