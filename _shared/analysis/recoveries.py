"""The one rule for whether a failure was made good."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ..events.likeness import argument_keys, argument_types, request_key
from ..events.records import ASSISTANT, ERROR, OK, STEP, TOOL, Event, Note
from ..events.threads import Thread

_MOST_RETRIES = 20  # the next good calls of a tool, among which a correction is looked for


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
