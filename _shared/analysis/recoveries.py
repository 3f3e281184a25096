"""What came after something happened to an agent: whether a failure was made good, and what the agent said."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..events.likeness import argument_keys, argument_types, request_key
from ..events.records import ASSISTANT, ERROR, OK, STEP, TOOL, Event, Note, graph_around
from ..events.threads import Thread

_MOST_RETRIES = 20  # the next good calls of a tool, among which a correction is looked for
_NO_MESSAGE = frozenset({Note.MORE_TOKENS, Note.NOT_STORED})  # such as a judge's or a title's model call
_UNSENT = frozenset({Note.REJECTED, Note.REPLACED, Note.REMOVED})


def recovered_in(thread: Thread) -> set[int]:
    """The seq of each failure that was recovered from. An error of a call goes by that call."""
    failed = [event for event in thread.events if event.outcome == ERROR or event.kind == ERROR]
    recovered = {reply.seq for reply in thread.billed if Note.RECOVERED in reply.notes}
    if not failed:
        return recovered
    recovered |= _done_later(thread, [call for call in failed if call.kind == TOOL])
    calls = calls_that_raised(thread) | {seq: around[-1] for seq, around in calls_that_relayed(thread).items()}
    for error in (event for event in failed if event.kind == ERROR):
        call = calls.get(error.seq)
        if call is None and not ended_its_run(error):
            recovered.add(error.seq)
        elif call and (call.seq in recovered or Note.RECOVERED in error.notes):
            recovered |= {error.seq, call.seq}
    return recovered


def ended_its_run(error: Event) -> bool:
    return Note.CAUGHT not in error.notes and Note.RECOVERED not in error.notes


def calls_that_raised(thread: Thread) -> dict[int, Event]:
    """By the seq of their errors."""
    raised = {
        call.call_id: call for call in thread.tool_calls if call.notes and Note.RAISED in call.notes and call.call_id
    }
    if not raised:
        return {}
    calls = {}
    for event in thread.events:
        if event.kind == TOOL and event.call_id in raised and Note.RAISED in event.notes:
            raised[event.call_id] = event  # some models give every call the same id
        elif event.kind == ERROR and event.call_id in raised:
            calls[event.seq] = raised[event.call_id]
    return calls


def calls_that_relayed(thread: Thread) -> dict[int, list[Event]]:
    """By the seq of an error that ended an inner agent, the calls that failed with it, the innermost first.

    The agent ran inside such a call, or the call's result is the reply that the agent's runtime made of the error.
    """
    failed = [call for call in thread.tool_calls if call.outcome == ERROR]
    if not failed:
        return {}
    holders = {event.seq: event for event in thread.events if event.outcome == ERROR}
    errors = (event for event in thread.events if event.kind == ERROR and Note.RECOVERED not in event.notes)
    calls = {error.seq: around for error in errors if (around := _failed_calls_around(error, holders))}
    for error, reply in itertools.pairwise(thread.events):
        if error.kind == ERROR and reply.kind == ASSISTANT and Note.FROM_RUNTIME in reply.notes:
            relaying = (call for call in failed if call.turn == error.turn and call.result == reply.text)
            if call := next(relaying, None):
                calls.setdefault(error.seq, [call])
                failed.remove(call)
    return calls


def _failed_calls_around(error: Event, failed: Mapping[int, Event]) -> list[Event]:
    """Up to the first step or call that outlived it."""
    around: dict[int, Event] = {}
    inner = error
    while (outer := failed.get(inner.parent_seq or 0)) and outer.seq not in around:
        around[outer.seq] = inner = outer
    if not any(event.kind == STEP for event in around.values()):
        return []  # nothing shows that the agent ended there
    return [event for event in around.values() if event.kind == TOOL]


def _done_later(thread: Thread, failed: Sequence[Event]) -> set[int]:
    """Where the arguments are hidden, nothing shows that a later call did the same thing."""
    failed = [call for call in failed if call.arguments is not None]
    first_failures = {call.name: call.seq for call in reversed(failed)}
    good: dict[str | None, list[Event]] = defaultdict(list)
    for call in thread.tool_calls:
        if call.name in first_failures and call.seq > first_failures[call.name] and _is_good(call):
            good[call.name].append(call)
    last_done = {(call.name, request_key(call)): call.seq for calls in good.values() for call in calls}
    return {
        call.seq
        for call in failed
        if last_done.get((call.name, request_key(call)), 0) > call.seq or _was_corrected(call, good[call.name])
    }


def _is_good(call: Event) -> bool:
    return call.outcome == OK and call.arguments is not None


def _was_corrected(failed: Event, good: Sequence[Event]) -> bool:
    start = bisect.bisect(good, failed.seq, key=lambda call: call.seq)
    retries = (call for call in good[start : start + _MOST_RETRIES] if call.turn == failed.turn)
    types = argument_types(failed)
    return any(argument_types(retry) != types and _corrects(failed, retry) for retry in retries)


def _corrects(failed: Event, retry: Event) -> bool:
    """The form may change: a field is added, dropped, renamed or of another type. Another value is another request."""
    old_types, new_types = argument_types(failed), argument_types(retry)
    old, new = argument_keys(failed), argument_keys(retry)
    if any(old_types[name] == new_types[name] and old[name] != new[name] for name in old.keys() & new.keys()):
        return False
    dropped = {old[name] for name in old.keys() - new.keys()}
    added = {new[name] for name in new.keys() - old.keys()}
    return bool(new) and (not added or dropped <= added)


class _Speaker(NamedTuple):
    turn: int
    branch: str | None
    lane: str
    graph: str
    agent: str | None  # None for a plain node: the nodes of one graph are one agent


def final_replies(thread: Thread) -> dict[int, Event]:
    """By an event's seq, the later reply with which the same agent ended its part of the turn, if it ended so."""
    last_of_speakers: dict[_Speaker, Event] = {}
    replies = {}
    for event in reversed(thread.events):
        speaker = _speaker_of(event.asked_by or event)
        last = last_of_speakers.get(speaker)
        if last is None and event.kind in (TOOL, ASSISTANT) and _NO_MESSAGE.isdisjoint(event.notes):
            last_of_speakers[speaker] = event
        elif last and _is_an_answer(last) and not _ended_before(last, event):
            replies[event.seq] = last
    return replies


def _speaker_of(event: Event) -> _Speaker:
    is_a_node = event.agent == event.path and event.parent_seq is not None
    graph = graph_around(event.path)
    return _Speaker(event.turn, event.branch, event.lane, graph, None if is_a_node else event.agent)


def _is_an_answer(event: Event) -> bool:
    return event.kind == ASSISTANT and bool(event.text) and not event.requests and _UNSENT.isdisjoint(event.notes)


def _ended_before(reply: Event, event: Event) -> bool:
    return reply.time is not None and event.time is not None and reply.time + (reply.seconds or 0) < event.time
