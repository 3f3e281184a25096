"""Logs of messages: bare lists, wrapped ones, one to a line, or a request and its response to a line."""

import itertools
import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..events.conversations import Conversation, Location
from ..events.coverage import holds_calls, kind_of
from ..events.drafts import Draft
from ..events.messages import Fields, Message
from ..events.offered_tools import tools_of_request
from ..events.parser import read_message
from ..events.records import UNKNOWN, Status
from ..events.shapes.openai_responses import BOOKKEEPING
from ..events.usage import usage_of
from .exchanges import REQUEST_KEYS, Response, error_in, is_message, messages_in, request_of, response_in
from .log import FormatReader, Line, Log, objects_in

_RUN_KEYS = ("thread_id", "session_id", "sessionId", "conversation_id", "run_id")
_TIME_KEYS = ("timestamp", "created_at", "created", "time", "ts")
_REPLIES_KEPT = 100_000
_OPEN_CALLS = 100
_ROLES = ("user", "assistant", "system", "tool", "remove")
_OFFERED = ("tools", "functions", "toolConfig", "tool_definitions")  # what the model may call
_NO_ACTIONS = frozenset({"role", "content", "parts", "type", *_OFFERED})
_CALL_KEY = re.compile(r"(?i)(tool|function)[_-]?(call|use|result|invocation)s?|intermediate_steps")
_RESULT = re.compile(
    r"\s*(?:<(?:returncode|observation|tool_(?:response|result|output)|function_results?)\b|exitcode: -?\d"
    r"|(?:Observation|OBSERVATION|Tool (?:[Oo]utput|[Rr]esult|[Rr]esponse)):|EXECUTION RESULT of \[)"
)
_ACTION = re.compile(r"```|<\w[^<>\n]{0,200}>|\{\s*\"|^\s*(?:Action|ACTION)\b", re.MULTILINE)


class MessageLines(FormatReader):
    """A line that is one message, or has one under `message`."""

    def take(self, document: Any, line: Line) -> bool:
        if not isinstance(document, dict) or self.log.mapping:
            return False
        fields = next(filter(is_message, (document.get("message"), document)), None)
        if (message := read_message(fields)) is None:
            return False
        conversation = self.log.conversation(_named(document, _RUN_KEYS) or line.file)
        conversation.metadata = _metadata(document) or conversation.metadata
        _note_run(conversation, document)
        at = Location(_time(self.log, document, str(line)), f"{line.file}:", line.number)
        reply = conversation.last_reply
        _check(self.log, fields, message, reply.text if reply and reply.seq == conversation.seq else None, str(line))
        self.log.ledger.add(conversation, message, at)
        return True


class _Item(NamedTuple):
    number: int
    fields: Mapping[str, Any]
    message: Message


@dataclass(slots=True)
class _Reply:
    """A point from which later requests go on. A request that failed, or is made again, goes on from the same one."""

    conversation: Conversation
    followed_by: list[int] = field(default_factory=list)  # the fingerprints of the messages read after it


class MessageLists(FormatReader):
    """A log of requests repeats the whole history each time, so only what is new in a list is taken."""

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        self.ends: dict[int, Conversation] = {}  # by a fingerprint of all that was read of it
        self.replies: dict[object, _Reply] = {}  # by its fingerprint, and by its id

    def take(self, document: Any, line: Line) -> bool:
        if (listed := messages_in(document)) is None:
            return False
        wrapper = document if isinstance(document, dict) else {}
        label = str(line)
        items = self._items(listed, label)
        history = [item for item in items if item.message.role != "system"]
        response = response_in(wrapper, listed)
        run = _named(wrapper, _RUN_KEYS)
        is_bare = not (listed or run)  # responses alone are one run, and say nothing of results
        if is_bare:
            run = line.file
        conversation, known = self._place([item.message for item in history], run, wrapper, response)
        if conversation is None:
            conversation = self.log.conversation(run) if run else Conversation(label)
            conversation.agent = _named(wrapper, ("agent", "agent_name"))
        conversation.metadata = _metadata(wrapper) or _metadata(request_of(wrapper)) or conversation.metadata
        _note_run(conversation, wrapper)
        time = _time(self.log, wrapper, label) or (_time(self.log, response.fields, label) if response else None)
        new = history[known:] if conversation.seq else items
        if response:  # a reply with no calls and no usage is an example in the prompt, or from before the log
            new = [item for item in new if item.message.role != "assistant" or _is_evidence(item.message)]
        last = self._add_items(conversation, new, Location(time if known else None, label, ""), wrapper)
        at = Location(time, f"{label}, response", "")
        if response:
            self._add_response(conversation, response, wrapper, at)
            if not listed:
                _expect_no_results(conversation, is_bare)
        self._add_rest(conversation, wrapper, response, at)
        if response:
            return True
        if not any(item.message.requests for item in items) and _has_actions_beside(wrapper, listed):
            self.ledger.miss_calls(label)
        self.ends[_chain([item.message for item in history])[-1]] = conversation
        if last and not last.usage and (usage := usage_of(wrapper.get("usage"))):
            last.usage = usage
            last.time = last.time or time
            self.log.coverage.remark("usage that stands beside a message list is counted at its last reply")
        return True

    def _add_rest(
        self, conversation: Conversation, wrapper: Mapping[str, Any], response: Response | None, at: Location
    ) -> None:
        """What came back, beside replies."""
        for item in response.unread if response else ():
            self.ledger.pass_over(item, "items of a response", at.where)
        if error := error_in(wrapper):
            conversation.end(self.ledger.fail_for_now(conversation, *error, at), Status.FAILED)
        elif response is None and (unread := wrapper.get("response")) and not isinstance(unread, int):
            self.ledger.pass_over(unread, "responses", at.where)

    def _items(self, listed: list[Any], label: str) -> list[_Item]:
        items: list[_Item] = []
        for number, fields in enumerate(listed, 1):
            if message := read_message(fields):
                follows_reply = items and items[-1].message.role == "assistant"
                _check(self.log, fields, message, items[-1].message.text if follows_reply else None, label)
                items.append(_Item(number, fields, message))
            elif kind_of(fields) not in BOOKKEEPING:
                self.ledger.pass_over(fields, "items of a message list", label)
        return items

    def _add_items(
        self, conversation: Conversation, items: list[_Item], whole: Location, wrapper: Mapping[str, Any]
    ) -> Draft | None:
        """Gives the last reply. In the Responses API one reply is several items in a row."""
        last = None
        is_open = False
        for number, fields, message in items:
            at = Location(_time(self.log, fields, whole.place) or whole.time, f"{whole.place}, message ", number)
            if last and is_open and message.role == "assistant" and "role" not in fields:
                self.ledger.extend(conversation, last, message, at)
            else:
                message.model = message.model or _named(wrapper, ("model",))
                last = self.ledger.add(conversation, message, at) or last
            is_open = fields.get("type") in ("function_call", "message") and message.role == "assistant"
        return last

    def _place(
        self, history: list[Message], run: str | None, wrapper: Mapping[str, Any], response: Response | None
    ) -> tuple[Conversation | None, int]:
        """The conversation that a list goes on with, and how many of its messages were read before."""
        named = self.log.conversations.get(run or "")
        if response or not wrapper.keys().isdisjoint(("response", "error", *REQUEST_KEYS)):
            # A request's history may have been trimmed, but ends with an earlier response and what followed it.
            last = max((at for at, message in enumerate(history) if message.role == "assistant"), default=-1)
            key = history[last].fingerprint if last >= 0 else _named(request_of(wrapper), ("previous_response_id",))
            reply = self.replies.get(key)
            if reply and (not run or reply.conversation is named):
                read_before = reply.followed_by
                reply.followed_by = [message.fingerprint for message in history[last + 1 :]]
                same = itertools.takewhile(bool, map(operator.eq, read_before, reply.followed_by))
                return reply.conversation, last + 1 + sum(same)
            if response:
                return named, last + 1 if named else 0
        chain = _chain(history)
        for known in range(len(history) if named else len(history) - 1, 0, -1):
            if (earlier := self.ends.get(chain[known])) and (earlier is named or not run):
                return self.ends.pop(chain[known]), known
        return named, 0

    def _add_response(
        self, conversation: Conversation, response: Response, wrapper: Mapping[str, Any], at: Location
    ) -> None:
        model = response.model or _named(wrapper, ("model",)) or _named(request_of(wrapper), ("model", "modelId"))
        reply = self.ledger.reply(conversation, at, model, response.usage or usage_of(wrapper.get("usage")))
        reply.stop_reason = response.stop_reason
        reply.tools = tools_of_request(request_of(wrapper)) or tools_of_request(response.fields)
        point = _Reply(conversation)
        for message in response.replies:
            self.ledger.extend(conversation, reply, message, at)
            self.replies[message.fingerprint] = point
        if reply_id := _named(response.fields, ("id",)):
            self.replies[reply_id] = point
        if len(self.replies) > 2 * _REPLIES_KEPT:
            self.replies = dict(list(self.replies.items())[-_REPLIES_KEPT:])


def _check(log: Log, fields: Any, message: Message, reply: str | None, where: str) -> None:
    """For what a message holds and is not read, by which a log would pass for a chat.

    `reply` is the text of the reply just before it.
    """
    if _has_unread_action(fields, message) or _is_result_as_text(message, reply):
        log.ledger.miss_calls(where)
        message.role = message.role if message.role == "assistant" else "system"
    elif message.role not in _ROLES:
        log.coverage.skipped.add(log.ledger.unknown_kind("roles", message.role), where)
        message.role = "system"


def _has_unread_action(fields: Fields, message: Message) -> bool:
    """A message may keep its call under a key, or in a role, that we do not know."""
    if message.requests or message.results or "role" not in fields:
        return False
    if message.role not in _ROLES and holds_calls({"type": message.role}):
        return True
    rest = {key: value for key, value in fields.items() if value and key not in _NO_ACTIONS}
    if not rest:
        return False
    if holds_calls({key: value for key, value in rest.items() if isinstance(value, list)}):
        return True
    holders = (rest, *objects_in(list(rest.values())))
    return message.role == "assistant" and any(map(_has_action, holders))


def _is_result_as_text(message: Message, reply: str | None) -> bool:
    """The reply wrote its action as text, and the result came back in the user's place."""
    if message.role == "assistant" or message.results or not reply:
        return False
    return bool(_RESULT.match(message.text) and _ACTION.search(reply))


def _has_actions_beside(wrapper: Mapping[str, Any], messages: Sequence[Any], depth: int = 2) -> bool:
    """Whether another list of the document has the steps that were taken."""
    for key, value in wrapper.items():
        if value is messages or key in _OFFERED:
            continue
        if isinstance(value, dict) and depth and _has_actions_beside(value, messages, depth - 1):
            return True
        steps = objects_in(value)[:50]
        if steps and (_CALL_KEY.fullmatch(key) or any(map(_is_step, steps))):
            return True
    return False


def _has_action(fields: Fields) -> bool:
    """One word alone may be a chat's label, such as "reply"."""
    action = fields.get("action") or fields.get("actions")
    if isinstance(action, str):
        return " " in action.strip() or "thought" in fields or "action_input" in fields
    return bool(action) or any(
        isinstance(fields[key], dict) and fields[key] for key in filter(_CALL_KEY.fullmatch, fields)
    )


def _is_step(fields: Fields) -> bool:
    has_result = not fields.keys().isdisjoint(("observation", "observations", "result", "output"))
    return holds_calls(fields, depth=0) or (has_result and not fields.keys().isdisjoint(("action", "tool", "command")))


def _note_run(conversation: Conversation, holder: Mapping[str, Any]) -> None:
    """Where no other key names the thread, `run_id` does."""
    run_id = holder.get("run_id")
    if isinstance(run_id, str | int) and str(run_id) != conversation.thread_id:
        conversation.run_id = str(run_id)


def _is_evidence(reply: Message) -> bool:
    return bool(reply.requests or reply.usage)


def _expect_no_results(conversation: Conversation, is_bare: bool) -> None:
    for call in conversation.open:
        call.outcome = UNKNOWN
    if is_bare or len(conversation.open) > _OPEN_CALLS:
        conversation.open.forget_oldest(len(conversation.open))


def _chain(history: list[Message]) -> list[int]:
    chain = [0]
    for message in history:
        chain.append(hash((chain[-1], message.fingerprint)))
    return chain


def _named(holder: Mapping[str, Any], keys: tuple[str, ...]) -> str | None:
    return next((str(holder[key]) for key in keys if isinstance(holder.get(key), str | int)), None)


def _time(log: Log, holder: Mapping[str, Any], where: str) -> float | None:
    return log.dates.seconds(next(filter(None, map(holder.get, _TIME_KEYS)), None), where)


def _metadata(holder: Mapping[str, Any]) -> Mapping[str, Any] | None:
    metadata = holder.get("metadata")
    return metadata if isinstance(metadata, dict) else None
