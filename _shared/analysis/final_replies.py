"""What an agent said after something happened to it."""

from typing import NamedTuple

from ..events.records import ASSISTANT, TOOL, Event, Note, graph_around
from ..events.threads import Thread

_NO_MESSAGE = frozenset({Note.MORE_TOKENS, Note.NOT_STORED})  # such as a judge's or a title's model call
_UNSENT = frozenset({Note.REJECTED, Note.REPLACED, Note.REMOVED})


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
