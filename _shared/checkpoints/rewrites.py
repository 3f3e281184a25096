"""Replies that a node wrote again or removed before their turn ended, as a guardrail does."""

import dataclasses
from collections.abc import Collection, Sequence

from ..events.conversations import Conversation
from ..events.drafts import Draft
from ..events.messages import Message
from ..events.records import UNANSWERED, WITHDRAWN, Note, graph_around

ALL = "__remove_all__"


@dataclasses.dataclass(slots=True)
class Version:
    """Of a reply."""

    event: Draft
    message: Message
    calls: Sequence[Draft]


class Rewrites:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._latest: dict[str | None, Version] = {}  # by the message's id
        self._last: dict[str, Version] = {}  # by lane

    def add(self, version: Version) -> None:
        self._last[version.event.lane] = version
        if version.message.id:
            self._latest[version.message.id] = version

    def draft_of(self, message: Message) -> Version | None:
        """The version that a message with its id replaces. Other arguments for the same calls are only an edit."""
        draft = self._latest.get(message.id)
        if draft is None or not self._is_unsent(draft):
            return None
        has_same_calls = [call.id for call in message.requests] == [call.id for call in draft.message.requests]
        return None if has_same_calls and message.text == draft.message.text else draft

    def removed_by(self, messages: Sequence[Message]) -> Version | None:
        """The last reply, if a write removes it. Removing earlier ones only trims the history."""
        draft = self._last.get(self._conversation.lane)
        removed = {message.id for message in messages if message.role == "remove"}
        if not removed or draft is None or not self._is_unsent(draft):
            return None
        is_all_removed = ALL in removed and self._is_in_this_graph(draft.event)
        kept = (message for message in messages if message.role == "assistant")
        is_kept = any(one.id == draft.message.id or one.fingerprint == draft.message.fingerprint for one in kept)
        return draft if (draft.message.id in removed or is_all_removed) and not is_kept else None

    def retire(self, draft: Version, successor: Message | None) -> list[Draft]:
        """Withdraws the calls that its successor does not ask for, and gives the others."""
        draft.event.note(Note.REPLACED if successor else Note.REMOVED)
        asked = {request.id for request in successor.requests} if successor else set()
        for call in draft.calls:
            if call.call_id not in asked and _waits(call):
                call.outcome = WITHDRAWN
                self._conversation.open.answer(call.call_id, call.name)
        return [call for call in draft.calls if call.call_id in asked]

    def _is_unsent(self, draft: Version) -> bool:
        event = draft.event
        if (event.turn, event.branch) != (self._conversation.turn, self._conversation.branch):
            return False
        return Note.REMOVED not in event.notes and (not draft.calls or any(map(_waits, draft.calls)))

    def _is_in_this_graph(self, event: Draft) -> bool:
        return graph_around(event.path) == graph_around(self._conversation.path)


def clears_history(messages: Sequence[Message], known_ids: Collection[str]) -> bool:
    """As a summary does, or a fresh start for the next agent: the write is not aimed at the last reply."""
    removed = {message.id for message in messages if message.role == "remove"}
    if ALL in removed:
        return not any(message.id in known_ids for message in messages if message.role != "remove")
    return len(removed) > 1


def what_is_new(successor: Message, draft: Version) -> Message:
    """A copy of a reply keeps that reply's usage and calls, which count once."""
    known = {call.call_id for call in draft.calls}
    requests = [request for request in successor.requests if request.id not in known]
    if successor.usage and successor.usage != draft.message.usage:
        return dataclasses.replace(successor, requests=requests)
    return dataclasses.replace(
        successor, requests=requests, usage=None, model=None, stop_reason=None, is_malformed=False, is_hand_made=True
    )


def _waits(call: Draft) -> bool:
    return call.outcome == UNANSWERED and Note.STEP_RAISED not in call.notes
