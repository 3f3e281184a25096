"""The messages in a thread's values, each taken once however often it was written."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Any

from ..display.values import Undecodable, as_text, fields_of
from ..errors import DAMAGE
from ..events.conversations import Conversation, Location
from ..events.coverage import Coverage
from ..events.drafts import Draft, Recorded, thread_of
from ..events.ledger import Ledger
from ..events.messages import Message, ToolRequest, ToolResult
from ..events.parser import read_message
from ..events.records import DECLINED, UNANSWERED, WITHDRAWN, Note, Status
from ..events.runtimes.table import result_row
from ..events.threads import Thread
from ..files.inputs import Skipped
from .rewrites import ALL, Rewrites, Version, clears_history, what_is_new

_TOOLS = re.compile(r"(?:^|/)tools$")
_MIDDLEWARE = re.compile(r"\.(?:before|after)_(?:agent|model)$")  # as LangChain names the node of a hook


class Origin(Enum):
    """How a value came to be stored."""

    WRITE = auto()  # by a node
    UPDATE = auto()  # by `update_state`
    INPUT = auto()  # as a run's input
    STATE = auto()  # as part of a whole state, which repeats the history


@dataclasses.dataclass(slots=True)
class _Asked:
    call: Draft
    request: ToolRequest  # as last edited


class ThreadMessages:
    def __init__(self, thread_id: str, coverage: Coverage) -> None:
        self.conversation = Conversation(thread_id)
        self.ledger = Ledger(coverage)
        self.coverage = coverage
        self._rewrites = Rewrites(self.conversation)
        self._answered: list[Draft] = []
        self._ids: set[str] = set()
        self._counts: dict[int, int] = {}  # by fingerprint
        self._nameless: dict[int, int] = {}  # those of them that were written before they had an id
        self._rewritten: set[int] = set()  # fingerprints that a known id has had since
        self._versions: set[tuple[str | None, int]] = set()  # of the replies that were replaced, by id and fingerprint
        self._asked: dict[str | None, _Asked] = {}  # by id
        self._answered_by: dict[str | None, str | None] = {}  # the node

    def event(self, kind: str, at: Location, name: str | None = None) -> Draft:
        """One that is no message."""
        return self.ledger.event(self.conversation, kind, at, name)

    def take_answered(self) -> list[Draft]:
        """The calls that got a result since this was last asked."""
        answered = self._answered
        self._answered = []
        return answered

    def doubt_if_none(self) -> None:
        if not self._counts:
            thread = repr(self.conversation.thread_id)
            self.coverage.skipped.add("threads whose state holds no messages", thread, loses_data=False)

    def lose_the_next(self) -> None:
        """What follows the events so far cannot be read."""
        if last := next((event for event in reversed(self.ledger.held) if event.branch is None), None):
            last.note(Note.NEXT_IS_LOST)

    def take(self, value: Any, at: Location, origin: Origin, *, starts_turns: bool, is_aside: bool = False) -> bool:
        """Adds the messages of a value that are new. False if it holds no messages at all.

        `is_aside` is for a key other than the conversation's. Such a key may hold prompts and examples, so only a
        model's real replies are taken from it, and the results that they wait for.
        """
        may_rewrite = origin is Origin.WRITE and not is_aside
        if not isinstance(value, list):
            value, origin = _unwrapped(value, origin)
        messages = self._read(value, at, is_aside)
        if not messages:
            return False
        wanted = []
        known = []  # but for results
        last_said = None
        for message in self._real_replies(messages) if is_aside else messages:
            if message.role == "remove" and not is_aside:
                continue
            wanted.append(message)
            if message.role != "tool":
                last_said = message
                if message.id in self._ids:
                    known.append(message)
        if known and known[-1] is last_said:  # a node that edits a call may write its result too
            self._edit(known[-1])
        removed = None
        if may_rewrite and known:
            self._take_rewritten(known, at)
        if may_rewrite and len(wanted) < len(messages):
            removed = self._rewrites.removed_by(messages)
        is_cleared = removed is not None and not removed.calls and clears_history(messages, self._ids)
        for message in self._new(wanted, origin):
            if removed and message.role == "assistant" and message.usage in (None, removed.message.usage):
                self._replace(removed, message, at)
                removed = None
            else:
                self._add(message, at, origin, starts_turns)
        if removed and not is_cleared:
            self._rewrites.retire(removed, None)
        return not is_aside or bool(wanted)

    def edits_in(self, value: Any) -> list[str]:
        """What an update's value changes in messages that are known. Ask before `take`."""
        edits = []
        for message in filter(None, map(read_message, value if isinstance(value, list) else [value])):
            if message.role == "remove":
                edits.append("all replaced" if message.id == ALL else f"removed {message.id}")
            elif message.id in self._ids:
                if message.fingerprint not in self._counts and message.fingerprint not in self._rewritten:
                    edits.append(f"{message.role}: {message.text}")
                for request in message.requests:
                    if request.id in self._asked and request != self._asked[request.id].request:
                        edits.append(f"{request.name}({as_text(request.arguments)})")
        return edits

    def _read(self, items: list[Any], at: Location, is_aside: bool) -> list[Message]:
        messages = []
        for item in items:
            if (message := read_message(item)) is not None:
                messages.append(message)
            elif isinstance(item, Undecodable) and not is_aside:
                where = f"{self.conversation.thread_id!r}, {at.place}{at.position}: {item.reason}"
                self.coverage.skipped.add("values that cannot be decoded", where)
        return messages

    def _real_replies(self, messages: Sequence[Message]) -> list[Message]:
        replies = [message for message in messages if message.role == "assistant" and message.id]
        asked = {call.id for reply in replies for call in reply.requests}

        def is_awaited(message: Message) -> bool:
            return any(call_id in asked or call_id in self.conversation.open for call_id in message.answers)

        return [message for message in messages if (message.role == "assistant" and message.id) or is_awaited(message)]

    def _edit(self, reply: Message) -> None:
        """A person or a fork has written a reply again, perhaps with other arguments."""
        for request in reply.requests:
            if request.id in self._asked:
                call = self._asked[request.id].call
                self._asked[request.id] = _Asked(call, request)
                if call.outcome == UNANSWERED:
                    call.name = request.name
                    call.arguments = request.arguments

    def _take_rewritten(self, messages: Sequence[Message], at: Location) -> None:
        """A subgraph's caller may write a version again that was seen before, and that replaces nothing."""
        for message in messages:
            if draft := self._rewrites.draft_of(message):
                version = message.id, message.fingerprint
                if version not in self._versions:
                    self._versions |= {version, (message.id, draft.message.fingerprint)}
                    self._replace(draft, message, at)

    def _replace(self, draft: Version, successor: Message, at: Location) -> None:
        kept = self._rewrites.retire(draft, successor)
        if added := self._add(what_is_new(successor, draft), at, Origin.WRITE, starts_turns=False):
            added.event.note(Note.REPLACEMENT)
            added.event.requests += len(kept)
            self._rewrites.add(Version(added.event, successor, [*kept, *added.calls]))

    def _add(self, message: Message, at: Location, origin: Origin, starts_turns: bool) -> Version | None:
        """Gives it if it is a reply."""
        conversation = self.conversation
        had_reply = conversation.has_reply
        conversation.agent = message.author or conversation.path
        if message.role != "assistant":
            for result in message.results:
                self._answer(result, at)
            if message.role == "tool" or (message.results and not message.text):
                return None
            message.results = []
            if message.role == "user" and not starts_turns and _MIDDLEWARE.search(conversation.path or ""):
                message.is_from_runtime = True
            elif message.role == "user" and origin is Origin.INPUT and _TOOLS.search(conversation.path or ""):
                message.role = "system"  # an inner agent's task, which the outer one wrote
        first = len(self.ledger.held)
        reply = self.ledger.add(conversation, message, at, starts_turns=starts_turns)
        if reply is None:
            return None
        is_given = origin is Origin.INPUT and not (message.usage or message.requests)
        if message.is_hand_made or is_given:
            reply.note(Note.NOT_A_MODEL_CALL)
            reply.seconds = None
        if origin is Origin.INPUT:
            conversation.has_reply = had_reply
        calls = []
        if message.requests:
            calls = [event for event in self.ledger.held[first:] if event.asked_by is reply]
            for call, request in zip(calls, message.requests, strict=True):
                self._asked[request.id] = _Asked(call, request)
        version = Version(reply, message, calls)
        self._rewrites.add(version)
        return version

    def _answer(self, result: ToolResult, at: Location) -> None:
        """A second result from the same node is a second run of the call, as after a fork. So is a run of
        one that was declined.
        """
        conversation = self.conversation
        node = conversation.path
        call = conversation.open.answer(result.id, result.name)
        fixed_text = result_row(result.content)
        if fixed_text and fixed_text.outcome == UNANSWERED:
            return  # made up later, so that a provider takes the history
        if call is None and node and result.id in self._asked:
            earlier = self._asked[result.id].call
            request = self._asked[result.id].request
            is_again = self._answered_by.get(result.id) == node
            is_on_a_fork = earlier.branch != conversation.branch
            if fixed_text and not is_again and not is_on_a_fork:
                return  # a second middleware refused it too
            if earlier.outcome == WITHDRAWN:
                call = earlier
            elif is_again or earlier.outcome == DECLINED:
                call = self.ledger.again(conversation, earlier, at)
                call.name = request.name
                call.arguments = request.arguments
                call.notes += (Note.RAN_AGAIN,) if is_again else ()
        self._answered_by[result.id] = node
        if call is None:
            self.ledger.answer(conversation, result, at)  # which counts it as answering nothing
        else:
            self._answered.append(self.ledger.settle(conversation, call, result, at._replace(time=None)))

    def _new(self, messages: Sequence[Message], origin: Origin) -> Iterator[Message]:
        """A subgraph, or a node without a reducer, writes the history again, and a reducer gives ids only later."""
        is_history = origin is Origin.STATE or (len(messages) > 1 and self._repeats_history(messages))
        here: dict[int, int] = {}
        for message in messages:
            mark = message.fingerprint
            here[mark] = here.get(mark, 0) + 1
            if message.id in self._ids:
                if mark not in self._counts:
                    self._rewritten.add(mark)
                continue
            if message.id:
                self._ids.add(message.id)
                is_handed_to_subgraph = origin is Origin.INPUT and bool(self.conversation.path)
                if (is_history or is_handed_to_subgraph) and self._nameless.get(mark):
                    self._nameless[mark] -= 1
                    continue
            elif is_history and here[mark] <= self._counts.get(mark, 0):
                continue
            else:
                self._nameless[mark] = self._nameless.get(mark, 0) + 1
            self._counts[mark] = self._counts.get(mark, 0) + 1
            yield message

    def _repeats_history(self, messages: Sequence[Message]) -> bool:
        if any(message.role in ("user", "system") for message in messages[:-1]):
            return True
        starts_with_known = messages[0].id in self._ids or messages[0].fingerprint in self._counts
        return starts_with_known and len(messages) > 2 and any(message.role != "tool" for message in messages)


def _unwrapped(value: Any, origin: Origin) -> tuple[list[Any], Origin]:
    """The items of a value that is no list."""
    fields = fields_of(value) or {}
    if len(fields) <= 2 and isinstance(held := fields.get("value", fields.get("__overwrite__")), list):
        return held, Origin.STATE  # an Overwrite, or a delta channel's snapshot
    if isinstance(fields.get("messages"), list):
        return fields["messages"], origin  # what an @entrypoint was given, returned or saved
    return [value], origin


def read_thread(thread_id: str, coverage: Coverage, add_events: Callable[[ThreadMessages], Recorded]) -> Thread:
    """`add_events` gives what is recorded of its status. A thread that is damaged has a doubt, and no events."""
    skipped = Skipped()
    messages = ThreadMessages(thread_id, dataclasses.replace(coverage, skipped=skipped))
    try:
        recorded = add_events(messages)
        drafts = messages.ledger.drain(everything=True)
        return thread_of(thread_id, drafts, Recorded(recorded.status, recorded.reason, tuple(skipped.found.values())))
    except DAMAGE as error:
        skipped.add_damaged("threads", repr(thread_id), error)
        return thread_of(thread_id, [], Recorded(Status.NO_OUTCOME, "it is damaged", tuple(skipped.found.values())))
